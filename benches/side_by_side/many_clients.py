"""Heavy but ordinary use by clients, at the usual size and at ten times that."""

import socket
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import product

from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ResourceType,
)

from harness.brokers.ringmill import Ringmill, set_flags
from harness.errors import Failure
from harness.net.sockets import connect
from harness.protocol import raw
from harness.protocol.wire import (
    FIND_COORDINATOR,
    INIT_PRODUCER_ID,
    OFFSET_COMMIT,
    encode_request,
    encode_string,
)
from harness.wait import TIMEOUT_S, wait_for
from side_by_side import machine
from side_by_side.bench import Bench
from side_by_side.footprint import write_only_flags
from side_by_side.growth import Costs, after_a_kill, compare_sizes, create_topic, resident_mb
from side_by_side.report import Measurement
from side_by_side.workloads import BULK

TOPIC = BULK.name
PRODUCER_PARTITIONS = 2000
# As many as a partition remembers of each producer.
BATCHES = 6
FETCH_BYTES = 64 << 10
BACKLOG_PARTITIONS = 8
BACKLOG_BYTES = 2 << 30
MANY_SHARDS = ("--shards", 16, "--memory", "2GiB")
DEFAULT = ("--shards", 2, "--memory", "2GiB")


@contextmanager
def connected(broker: Ringmill, count: int) -> Iterator[list[socket.socket]]:
    with ExitStack() as held:
        yield [held.enter_context(connect(broker.address, 120)) for _ in range(count)]


def until_no_error(broker: Ringmill, request: bytes, error_of: Callable[[bytes], bytes]) -> None:
    with connected(broker, 1) as one:
        wait_for("a coordinator", lambda: error_of(next(raw.exchange(one, [request]))) == b"\0\0")


def find_coordinator(broker: Ringmill, kind: int) -> None:
    request = encode_request(FIND_COORDINATOR, 1, encode_string("first"), bytes([kind]))
    until_no_error(broker, request, lambda response: response[8:10])


def transactional_ids(_: Bench, broker: Ringmill, count: int) -> Costs:
    def init(number: int) -> bytes:
        name = encode_string(f"flink-sink-orders-enriched-{number % 16}-{number}")
        return encode_request(INIT_PRODUCER_ID, 1, name, struct.pack(">i", 60_000))

    find_coordinator(broker, 1)
    # These reach every coordinator, so all have loaded afterwards.
    for number in range(-500, 0):
        until_no_error(broker, init(number), lambda response: response[8:10])
    with connected(broker, 500) as connections:
        began = time.perf_counter()
        for number, response in enumerate(raw.exchange(connections, map(init, range(count)))):
            if error := int.from_bytes(response[8:10]):
                raise Failure(f"transactional id {number} was refused with error {error}")
        return {"s to create": time.perf_counter() - began, "resident MB": resident_mb(broker)}


def producers(bench: Bench, broker: Ringmill, count: int) -> Costs:
    """Afterwards the broker is killed, and each producer retries its last batch."""
    create_topic(bench, broker.address, TOPIC, PRODUCER_PARTITIONS)
    began_ms = int(time.time() * 1000)

    def write(sequences: range) -> Iterator[list[int]]:
        batches = (
            raw.encode_batch(raw.ONE_EMPTY_RECORD, 0, producer, sequence, began_ms + 999 * sequence)
            for sequence, producer in product(sequences, range(count))
        )
        requests = (raw.produce(TOPIC, range(PRODUCER_PARTITIONS), batch) for batch in batches)
        with connected(broker, 4) as connections:
            yield from (
                raw.produced_offsets(TOPIC, it) for it in raw.exchange(connections, requests)
            )

    began, last = time.perf_counter(), range(BATCHES - 1, BATCHES)
    for _ in write(range(BATCHES - 1)):
        pass
    offsets = list(write(last))
    costs = {
        "s to write": time.perf_counter() - began,
        "MB written to disk": machine.written_bytes(broker.pid) / 1e6,
        "peak resident MB": machine.peak_resident_bytes(broker.pid) / 1e6,
    } | after_a_kill(broker)
    if list(write(last)) != offsets:
        raise Failure("a retry was stored again")
    return costs


def offsets(bench: Bench, broker: Ringmill, count: int) -> Costs:
    def commit(partitions: int) -> bytes:
        member = encode_string("group") + struct.pack(">i", -1) + encode_string("")
        topic = struct.pack(">i", 1) + encode_string(TOPIC) + struct.pack(">i", partitions)
        each = (struct.pack(">iqh", partition, 1, 0) for partition in range(partitions))
        return encode_request(OFFSET_COMMIT, 5, member, topic, *each)

    create_topic(bench, broker.address, TOPIC, count)
    find_coordinator(broker, 0)
    until_no_error(broker, commit(1), lambda response: response[-2:])
    with connected(broker, 1) as one:
        request, began = commit(count), time.perf_counter()
        response = next(raw.exchange(one, [request]))
        elapsed_ms = (time.perf_counter() - began) * 1000
    if errors := {it for _, it in struct.iter_unpack(">ih", response[-6 * count :])} - {0}:
        raise Failure(f"offsets were refused with the errors {errors}")
    return {"ms to commit": elapsed_ms}


def fill(bench: Bench, broker: Ringmill, size: int, *flags: object) -> None:
    """Then restarts the broker, so that its caches and its I/O counters are empty."""
    bench.loadgen(broker, BULK, *write_only_flags(BULK, 0.01), "--backlog", size, *flags)
    broker.stop()
    broker.start()


def compaction(bench: Bench, broker: Ringmill, count: int) -> Costs:
    keys = ("--keys", "uniform", "--key-count", 2 * count, "--record-size", 48)
    segments = ("--partitions", 1, "--topic-config", "segment.bytes=16777216")
    fill(bench, broker, 48 * count, *keys, *segments)
    size, before = sum(broker.metric("ringmill_log_bytes")), machine.written_bytes(broker.pid)
    admin = AdminClient({"bootstrap.servers": broker.address})
    policy = ConfigEntry("cleanup.policy", "compact", incremental_operation=AlterConfigOpType.SET)
    topic = ConfigResource(ResourceType.TOPIC, TOPIC, incremental_configs=[policy])
    admin.incremental_alter_configs([topic])[topic].result(TIMEOUT_S)
    wait_for("a pass", lambda: sum(broker.metric("ringmill_compactions_total")), 600, 0.2)
    wait_for("the last pass", lambda: machine.cpu_percentage(broker.pid, 3) < 5, 600)
    return {
        "bytes written for each in the log": (machine.written_bytes(broker.pid) - before) / size
    }


def lagging_consumers(bench: Bench, broker: Ringmill, count: int) -> Costs:
    """Each reads a stretch of the log that no other does."""
    fill(bench, broker, BACKLOG_BYTES, "--batch-size", "16KiB", "--partitions", BACKLOG_PARTITIONS)
    stretch = BACKLOG_BYTES // BULK.record_bytes // count
    places = [(at % BACKLOG_PARTITIONS, at // BACKLOG_PARTITIONS * stretch) for at in range(count)]
    before, delivered = machine.proc_number(broker.pid, "io", "read_bytes"), 0
    with connected(broker, count) as connections:
        while delivered < BACKLOG_BYTES // 2:
            requests = [raw.fetch(TOPIC, *place, FETCH_BYTES) for place in places]
            for at, response in enumerate(raw.exchange(connections, requests)):
                for size, offset in raw.fetched_batches(TOPIC, response):
                    places[at], delivered = (places[at][0], offset), delivered + size
    read = machine.proc_number(broker.pid, "io", "read_bytes") - before
    return {"bytes read for each delivered": read / delivered}


def with_transactional_ids(bench: Bench) -> Iterator[Measurement]:
    return compare_sizes(bench, "transactional ids", transactional_ids, 100_000, DEFAULT)


def with_producers(bench: Bench) -> Iterator[Measurement]:
    what = f"producers on {PRODUCER_PARTITIONS:,} partitions"
    return compare_sizes(bench, what, producers, 100, DEFAULT)


def with_offsets(bench: Bench) -> Iterator[Measurement]:
    return compare_sizes(bench, "offsets of one group", offsets, 5000, MANY_SHARDS)


def with_keys(bench: Bench) -> Iterator[Measurement]:
    flags = (*MANY_SHARDS, *set_flags({"log.cleaner.backoff.ms": 1000}))
    return compare_sizes(bench, "keyed records", compaction, 500_000, flags, at_most=3)


def with_lagging_consumers(bench: Bench) -> Iterator[Measurement]:
    return compare_sizes(bench, "lagging consumers", lagging_consumers, 200, DEFAULT, at_most=3)
