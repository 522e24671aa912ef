"""What a request of `small-batches` costs as shards are added, in counts and in CPU time."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from harness.brokers.ringmill import Ringmill
from side_by_side import machine
from side_by_side.bench import Bench, note
from side_by_side.report import Measurement
from side_by_side.workloads import SMALL_BATCHES

RATE, CPU, DISK = "records/s", "CPU µs", "disk bytes"
COUNTERS = {
    "allocations": ("allocations",),
    "system calls": ("system_calls",),
    "wake-ups": ("parks",),
    "flushes": ("journal_writes", "segment_syncs"),
}
PARTITIONS_MIN = 16


@dataclass(frozen=True)
class Layout:
    shards: int
    # With two, loadgen shares them. Otherwise it has the other to itself.
    cpus: int = 1
    # Against one shard.
    rate_min: float | None = None
    cpu_max: float | None = None
    disk_max: float | None = None

    def __str__(self) -> str:
        return f"{self.shards} on {self.cpus} CPU{'s' * (self.cpus > 1)}"


ONE = Layout(1)
LAYOUTS = (ONE, Layout(2, 2, 1, 1.3, 1.5), Layout(16, 1, 0.75, 1.5, 1.5), Layout(64))


def totals(broker: Ringmill) -> dict[str, float]:
    def counter(name: str) -> float:
        return sum(broker.metric(f"ringmill_{name}_total"))

    counts = {label: sum(map(counter, names)) for label, names in COUNTERS.items()}
    return {
        "records": counter("appended_records"),
        "seconds": time.monotonic(),
        CPU: 1e6 * machine.cpu_seconds(broker.pid),
        DISK: machine.written_bytes(broker.pid),
        **counts,
    }


def measure(bench: Bench, layout: Layout) -> dict[str, float]:
    """The rate, and the rest for each request."""
    options = bench.options
    cpus = [options.broker_cpu, options.load_cpu][: layout.cpus]
    flags = ("--shards", layout.shards, "--cpus", ",".join(map(str, cpus)), "--memory", "4GiB")
    seconds = options.warmup + options.duration + 1
    partitions = max(PARTITIONS_MIN, layout.shards)
    load = ("--partitions", partitions, "--warmup", 0, "--duration", f"{seconds}s")
    bench.settle()
    with (
        bench.ringmill(*flags) as broker,
        bench.loading_on(cpus if layout.cpus > 1 else [options.load_cpu]),
    ):
        broker.start()
        with bench.loading(broker, SMALL_BATCHES, *load) as loadgen:
            bench.keep_running("loadgen", loadgen, options.warmup)
            before = totals(broker)
            bench.keep_running("loadgen", loadgen, options.duration)
            used = {name: total - before[name] for name, total in totals(broker).items()}
            bench.finish("loadgen", loadgen)
    records, seconds = used.pop("records"), used.pop("seconds")
    note(f"  {layout}: {records / seconds:,.0f} {RATE}")
    return {RATE: records / seconds} | {name: it / records for name, it in used.items()}


def against_one_shard(bench: Bench) -> Iterator[Measurement]:
    runs: dict[Layout, list[dict[str, float]]] = {layout: [] for layout in LAYOUTS}
    for layout in LAYOUTS * bench.options.repeats:
        runs[layout].append(measure(bench, layout))
    for layout in LAYOUTS[1:]:
        for metric in runs[ONE][0]:
            yield Measurement(
                f"shards: {layout}, {metric}{'' if metric == RATE else ' a request'}",
                [run[metric] for run in runs[layout]],
                "one shard:",
                [run[metric] for run in runs[ONE]],
                at_least=layout.rate_min if metric == RATE else None,
                at_most={CPU: layout.cpu_max, DISK: layout.disk_max}.get(metric),
            )
