"""The Java producer, idempotent by default, retries across a restart without duplicates."""

from collections.abc import Callable
from contextlib import closing
from functools import partial

import pytest

from conftest import Brokers
from drivers.java import Java
from drivers.kcat import kcat
from harness.brokers.ringmill import Ringmill
from harness.net.proxy import Proxy
from harness.protocol.confluent import create_topic
from harness.protocol.segments import stored_batches
from harness.wait import wait_for
from samples import numbered

# The producer's default, and the number of batches a broker must remember.
IN_FLIGHT_MAX = 5


def log_ends_at(address: str, offset: int) -> bool:
    return kcat(address, "-Q", "-t", "orders:0:-1").split()[-1] == str(offset).encode()


@pytest.mark.parametrize("halt", [Ringmill.stop, Ringmill.kill], ids=["sigterm", "sigkill"])
def test_batches_stored_but_not_acknowledged_are_kept_once(
    brokers: Brokers, java: Java, halt: Callable[[Ringmill], None]
) -> None:
    records = numbered(range(100))
    first_unsent = 50 + IN_FLIGHT_MAX
    with closing(Proxy()) as proxy:
        broker = brokers.start("--advertise", proxy.address)
        proxy.upstream = broker.address
        create_topic(proxy.address, "orders", 1)
        java.open_producer(proxy.address)
        java.send("orders", records[:50])
        java.await_acknowledged(records[:50])

        proxy.lose_replies()
        for record in records[50:first_unsent]:
            java.send("orders", [record])
            stored = partial(log_ends_at, proxy.address, record.offset + 1)
            wait_for(f"offset {record.offset} to be stored", stored)
        # These wait in the producer, behind the five.
        java.send("orders", records[first_unsent:])
        proxy.upstream = None
        halt(broker)
        broker.start()
        proxy.upstream = broker.address

        java.await_acknowledged(records[50:])
        java.close_producer()
        assert java.consume(proxy.address, "orders", 1) == records

        java.produce(proxy.address, "orders", numbered([100]), "none")

    broker.stop()
    *earlier, (new_id, _) = (b.producer for b in stored_batches(broker.data_dir, "orders", 0))
    first_id, _ = earlier[0]
    assert first_id >= 0
    assert set(earlier) == {(first_id, 0)}, "the producer had to start a new epoch"
    assert new_id not in (first_id, -1), "a producer id was given out twice"
