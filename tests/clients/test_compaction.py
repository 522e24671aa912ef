"""Every client reads a compacted log to its end, past the empty batches that fill its gaps."""

import random
from collections.abc import Iterable
from itertools import chain

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from conftest import Brokers
from drivers import CODECS_OF, Client
from drivers.confluent import Confluent
from drivers.java import Java
from harness.brokers.ringmill import Ringmill
from harness.protocol.confluent import create_topic
from harness.protocol.records import Record
from harness.protocol.segments import CODECS, segment_files, stored_batches
from harness.wait import TIMEOUT_S, wait_for

TOPIC = "latest"
# Most clients' default limit on one partition's share of a fetch.
PARTITION_FETCH_BYTES = 1 << 20


class Log:
    """Batches to send. Values are random, so that sizes hardly depend on the codec."""

    def __init__(self) -> None:
        self.batches: list[list[Record]] = []
        self._rng = random.Random(1)

    def add(self, keys: Iterable[str], value_bytes: int | None = 500) -> None:
        def value() -> bytes | None:
            return None if value_bytes is None else self._rng.randbytes(value_bytes)

        numbered = enumerate(keys, sum(map(len, self.batches)))
        self.batches.append([Record(0, offset, key.encode(), value()) for offset, key in numbered])

    def latest(self) -> list[Record]:
        by_key = {record.key: record for record in chain(*self.batches)}
        return sorted(by_key.values(), key=lambda record: record.offset)


def compacted(brokers: Brokers, java: Java, log: Log, codec: str, segment_bytes: int) -> Ringmill:
    broker = brokers.start("--set", "log.cleaner.backoff.ms=50")
    config = {
        "cleanup.policy": "compact,delete",
        "min.cleanable.dirty.ratio": "0",
        "segment.bytes": str(segment_bytes),
        "max.message.bytes": str(segment_bytes),
    }
    create_topic(broker.address, TOPIC, 1, config)
    java.open_producer(broker.address, codec)
    for batch in log.batches:
        java.send(TOPIC, batch)
        java.await_acknowledged(batch)
    java.close_producer()

    def only_the_latest_remain() -> bool:
        return Confluent().consume(broker.address, TOPIC, 1) == log.latest()

    wait_for("a pass", lambda: sum(broker.metric("ringmill_compactions_total")))
    wait_for("the last pass", only_the_latest_remain, interval=0.1)
    return broker


def delete_before(address: str, offset: int) -> None:
    admin = AdminClient({"bootstrap.servers": address})
    for deletion in admin.delete_records([TopicPartition(TOPIC, 0, offset)]).values():
        deletion.result(TIMEOUT_S)


@pytest.mark.parametrize("codec", CODECS)
def test_everyone_reads_the_latest_values(
    brokers: Brokers, clients: dict[str, Client], java: Java, codec: str
) -> None:
    log = Log()
    for n in range(6):
        # Whole batches go, and so do the start, the middle and the end of others.
        for _ in range(4):
            log.add("abc")
        log.add(["a", f"first-{n}", "b", f"second-{n}", "c"])
        log.add([f"deleted-{n}"])
        log.add([f"deleted-{n}"], value_bytes=None)
        log.add([f"large-{n}"], value_bytes=3000)
    # These push all the others out of the active segment, which is never compacted.
    for n in range(2):
        log.add([f"last-{n}"], value_bytes=3000)
    broker = compacted(brokers, java, log, codec, segment_bytes=4096)
    # The log now starts inside a gap.
    delete_before(broker.address, 1)

    for name, client in clients.items():
        if codec in CODECS_OF[name]:
            # With nothing cached, a fetch can end where a segment does.
            broker.stop()
            broker.start()
            assert client.consume(broker.address, TOPIC, 1) == log.latest(), name

    broker.stop()
    assert len(segment_files(broker.data_dir, TOPIC, 0)) > 6
    assert sum(batch.records == 0 for batch in stored_batches(broker.data_dir, TOPIC, 0)) > 6


def test_a_gap_does_not_hide_a_batch_that_fills_a_fetch(
    brokers: Brokers, clients: dict[str, Client], java: Java
) -> None:
    log = Log()
    log.add("a")
    for key in "abc":
        log.add(key, value_bytes=PARTITION_FETCH_BYTES - 100)
    broker = compacted(brokers, java, log, "none", segment_bytes=3 * PARTITION_FETCH_BYTES // 2)

    for name, client in clients.items():
        assert client.consume(broker.address, TOPIC, 1) == log.latest(), name


def test_the_headers_of_finished_producers_do_not_trouble_a_consumer(
    brokers: Brokers, clients: dict[str, Client], java: Java
) -> None:
    broker = brokers.start("--set", "log.cleaner.backoff.ms=50")
    config = {"cleanup.policy": "compact", "max.compaction.lag.ms": "1"}
    create_topic(broker.address, TOPIC, 1, config)
    log = Log()
    # Each producer's last batch stays as a header, after the gap that its other batches leave.
    for keys in ("h", "kk", "kk", "k"):
        java.open_producer(broker.address)
        for key in keys:
            log.add(key)
            java.send(TOPIC, log.batches[-1])
            java.await_acknowledged(log.batches[-1])
        java.close_producer()

    wait_for("a pass", lambda: Confluent().consume(broker.address, TOPIC, 1) == log.latest())
    for name, client in clients.items():
        assert client.consume(broker.address, TOPIC, 1) == log.latest(), name
