"""Several shards: how even their loads become, what each adds, and what each costs."""

import time
from collections.abc import Iterator

from side_by_side import machine
from side_by_side.bench import Bench
from side_by_side.footprint import start_ms
from side_by_side.report import Measurement
from side_by_side.workloads import BULK, MANY_PARTITIONS, SMALL_BATCHES

BALANCING_S = 12
ZIPF = ("--keys", "zipf", "--key-count", 32, "--partitions", 16, "--record-size", "1KiB")
MANY_SHARDS = 64


def balance(bench: Bench) -> Iterator[Measurement]:
    """Four shards, at a rate that two CPUs can serve."""
    shares: dict[object, list[float]] = {1000: [], "off": []}
    for interval in [*shares] * bench.options.repeats:
        flags = ("--shards", 4, "--set", f"shard.balance.interval.ms={interval}")
        load = (*ZIPF, "--producers", 4, "--rate", 20_000, "--linger", "5ms", "--warmup", 0)
        with bench.ringmill(*flags) as broker:
            broker.start()
            seconds = BALANCING_S + bench.options.duration + 1
            with bench.loading(broker, BULK, *load, "--duration", f"{seconds}s") as loadgen:
                bench.keep_running("loadgen", loadgen, BALANCING_S)
                before = broker.metric("ringmill_partition_work_total")
                bench.keep_running("loadgen", loadgen, bench.options.duration)
                after = broker.metric("ringmill_partition_work_total")
                bench.finish("loadgen", loadgen)
        works = [late - early for early, late in zip(before, after, strict=True)]
        shares[interval].append(100 * min(works) / max(works))
    name = "zipf on 4 shards, the lightest's work in % of the heaviest's"
    yield Measurement(name, shares[1000], at_least=80)
    yield Measurement(f"{name}, with nothing moved", shares["off"])


def scaling(bench: Bench) -> Iterator[Measurement]:
    """The broker gets up to half of the CPUs, but at least two, and loadgen gets the rest."""
    cpus = sorted(bench.all_cpus)
    most = max(2, len(cpus) // 2)
    counts = sorted({most, *(2**power for power in range(most.bit_length()))})
    for workload in (SMALL_BATCHES, MANY_PARTITIONS):
        rates: dict[int, list[float]] = {count: [] for count in counts}
        for count in counts * bench.options.repeats:
            bench.settle()
            own = ("--cpus", ",".join(map(str, cpus[:count])), "--memory", f"{count}GiB")
            load = ("--duration", f"{bench.options.duration}s", "--read", "after")
            with bench.ringmill(*own) as broker, bench.loading_on(cpus[most:] or cpus[-1:]):
                broker.start()
                rates[count].append(bench.loadgen(broker, workload, *load)["records_per_s"])
        for count in counts[1:]:
            name = f"{workload.name} on {count} shards, records/s"
            yield Measurement(name, rates[count], "one shard:", rates[1])


def many(bench: Bench) -> Iterator[Measurement]:
    with bench.ringmill("--shards", MANY_SHARDS) as broker:
        yield Measurement(
            f"{MANY_SHARDS} shards, ready on an empty directory, ms", [start_ms(broker)]
        )
        time.sleep(bench.options.settle)
        percentage = machine.cpu_percentage(broker.pid, bench.options.duration)
        resident_mb = machine.resident_bytes(broker.pid) / 1e6
        yield Measurement(f"{MANY_SHARDS} shards, idle, resident MB", [resident_mb])
        yield Measurement(f"{MANY_SHARDS} shards, idle, % of a core", [percentage])
