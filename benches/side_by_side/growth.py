"""What ten times the partitions, connections or stored bytes cost."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

from harness.brokers.ringmill import Ringmill
from harness.net.sockets import connect
from harness.protocol.wire import API_VERSIONS, encode_request
from side_by_side import machine
from side_by_side.bench import GB, Bench
from side_by_side.comparison import running_ringmill
from side_by_side.footprint import start_ms, write_only_flags
from side_by_side.report import Measurement
from side_by_side.workloads import BULK, MANY_PARTITIONS, SYNCED

FACTOR = 10
Costs = dict[str, float]


def resident_mb(broker: Ringmill) -> float:
    return machine.resident_bytes(broker.pid) / 1e6


def after_a_kill(broker: Ringmill) -> Costs:
    broker.kill()
    return {"ms to restart": start_ms(broker), "resident MB": resident_mb(broker)}


def create_topic(bench: Bench, address: str, name: str, count: int) -> None:
    create = [bench.options.ringmill, "topic", "create", name, "-p", count, "-b", address]
    bench.output_of("topic create", [*create, "--timeout", "5m"])


def partitions(bench: Bench, broker: Ringmill, count: int) -> Costs:
    began = time.perf_counter()
    create_topic(bench, broker.address, "t", count)
    return {"ms to create": (time.perf_counter() - began) * 1000} | after_a_kill(broker)


def connections(_: Bench, broker: Ringmill, count: int) -> Costs:
    with ExitStack() as held:
        before, began = resident_mb(broker), time.perf_counter()
        for _connection in range(count):
            connection = held.enter_context(connect(broker.address))
            connection.sendall(encode_request(API_VERSIONS, 0))
            connection.recv(4096)
        elapsed_ms = (time.perf_counter() - began) * 1000
        return {"ms to open and answer": elapsed_ms, "added MB": resident_mb(broker) - before}


def stored_gb(bench: Bench, broker: Ringmill, count: int) -> Costs:
    stored = 0
    while stored < count * GB:
        stored += (
            bench.loadgen(broker, BULK, *write_only_flags(BULK, 0.5))["acked"] * BULK.record_bytes
        )
    return after_a_kill(broker)


DIMENSIONS: dict[str, tuple[Callable[[Bench, Ringmill, int], Costs], int]] = {
    "partitions": (partitions, 1000),
    "connections": (connections, 900),
    "GB stored": (stored_gb, 1),
}


def compare_sizes(
    bench: Bench,
    what: str,
    measure: Callable[[Bench, Ringmill, int], Costs],
    usual: int,
    flags: Sequence[object],
    *,
    ratio_max: float = FACTOR,
    at_most: float | None = None,
) -> Iterator[Measurement]:
    """`at_most` bounds the costs at both sizes, in place of their ratio."""
    machine.allow_many_files()
    costs: dict[int, list[Costs]] = {usual: [], FACTOR * usual: []}
    for count in [*costs] * bench.options.repeats:
        bench.settle()
        with bench.ringmill(*flags) as broker:
            broker.start()
            costs[count].append(measure(bench, broker, count))
    for name in costs[usual][0]:
        few, many = ([run[name] for run in runs] for runs in costs.values())
        title = f"{FACTOR * usual:,} {what}, {name}"
        if at_most is None:
            yield Measurement(title, many, f"{usual:,}:", few, at_most=ratio_max)
        else:
            yield Measurement(f"{usual:,} {what}, {name}", few, at_most=at_most)
            yield Measurement(title, many, at_most=at_most)


def tenfold(bench: Bench) -> Iterator[Measurement]:
    for what, (measure, usual) in DIMENSIONS.items():
        yield from compare_sizes(bench, what, measure, usual, ("--memory", "1GiB"))


def first_writes(bench: Bench) -> Iterator[Measurement]:
    """With no warm-up, so the time to create every partition's first segment counts."""
    rates: dict[int, list[float]] = {1000: [], 1000 * FACTOR: []}
    for partitions in [*rates] * bench.options.repeats:
        bench.settle()
        with running_ringmill(bench, SYNCED) as broker:
            times = ("--warmup", 0, "--duration", f"{bench.options.duration}s")
            load = ("--partitions", partitions, "--keep-topic", *times)
            rates[partitions].append(bench.loadgen(broker, MANY_PARTITIONS, *load)["records_per_s"])
    few, many = rates
    name = f"many-partitions with {many:,} partitions from their first write, records/s"
    yield Measurement(name, rates[many], f"{few:,} partitions:", rates[few], at_least=0.8)
