"""Each workload on ringmill and on Kafka, with and without syncing.

The four take turns, so that drift hits all alike.
"""

import math
import shlex
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
)

from harness.brokers.cluster import Cluster
from harness.brokers.kafka import Kafka
from harness.brokers.ringmill import Ringmill, set_flags
from harness.process.server import Server
from side_by_side import machine
from side_by_side.bench import GB, Bench, note
from side_by_side.report import Measurement
from side_by_side.workloads import (
    BACKLOG,
    FIO,
    KAFKA,
    KAFKA_SYNCED,
    LATENCY,
    RATES,
    RETENTION,
    SYNCED,
    TRANSACTIONS,
    UNDELETED,
    WRITTEN,
    Workload,
)

# Kafka warms up in rounds, each on a topic that is then deleted, to bound the disk it fills.
WARMUP_ROUND_S = 10
# A result at this share of fio's rate says more about the disk than about the broker.
DISK_BOUND = 0.8
RETENTION_CHECKS = {"log.retention.check.interval.ms": 1000}

# Each side's default first, then the two at equal durability.
PAIRINGS = ((SYNCED, KAFKA), (WRITTEN, KAFKA), (SYNCED, KAFKA_SYNCED))


@dataclass(frozen=True)
class Run:
    result: dict[str, Any]
    # Of the kernel's threads, which do a broker's writeback.
    kernel_cpu_s: float

    def cpu_s_per_record(self) -> float:
        own = self.result["broker"]["cpu_cores"] / self.result["records_per_s"]
        return float(own + self.kernel_cpu_s / self.result["acked"])


def field(*path: str) -> Callable[[Run], float]:
    return lambda run: float(
        run.result[path[0]] if len(path) == 1 else run.result[path[0]][path[1]]
    )


METRICS: dict[str, Callable[[Run], float]] = {
    "records/s": field("records_per_s"),
    "transactions/s": field("transactions_per_s"),
    "MB/s": field("mb_per_s"),
    "backlog MB/s": field("backlog_mb_per_s"),
    "p50 µs": field("produce_latency_us", "p50"),
    "p99 µs": field("produce_latency_us", "p99"),
    "p99.9 µs": field("produce_latency_us", "p99.9"),
    "end-to-end p99 µs": field("end_to_end_latency_us", "p99"),
    "commit p50 µs": field("commit_latency_us", "p50"),
    "commit p99 µs": field("commit_latency_us", "p99"),
    "CPU-s/GB": lambda run: run.cpu_s_per_record() * GB / run.result["workload"]["record_size"],
    "CPU-s/million": lambda run: run.cpu_s_per_record() * 1e6,
    "resident MB": field("broker", "resident_mb"),
}


@contextmanager
def running_kafka(bench: Bench) -> Iterator[Kafka]:
    # Kafka's first look at retention would otherwise come 30 s after its start.
    settings = RETENTION_CHECKS | {"log.initial.task.delay.ms": 0}
    with bench.directory() as directory, Kafka(directory, settings) as kafka:
        kafka.start()
        yield kafka


def warm_up(
    bench: Bench, kafka: Kafka | Cluster, workload: Workload, seconds: float, *more: object
) -> None:
    while seconds > 0:
        # Flat out, a consumer could fall behind retention.
        rate = () if workload is RETENTION else ("--rate", "max")
        flags = ("--backlog", 0, "--read", "during", *rate, *more)
        length = min(seconds, WARMUP_ROUND_S)
        result = bench.loadgen(kafka, workload, *flags, "--warmup", 0, "--duration", f"{length}s")
        note(f"  warming Kafka up: {result['records_per_s']:,.0f} records/s")
        seconds -= length


def measure(bench: Bench, broker: Server, workload: Workload, out: Path, *flags: object) -> Run:
    bench.settle()
    kernel = machine.KernelCpuTimer()
    result = bench.loadgen(
        broker,
        workload,
        *(*flags, "--label", out.parent.name, "--broker-pid", broker.pid),
        *("--topic", workload.name, "--keep-topic", "--duration", f"{bench.options.duration}s"),
        out=out,
    )
    return Run(result, kernel.stop())


def sync_transaction_log(admin: AdminClient, is_on: bool) -> None:
    """The decision to commit is stored there, so equal durability has to include it."""
    operation = AlterConfigOpType.SET if is_on else AlterConfigOpType.DELETE
    entry = ConfigEntry("flush.messages", "1", incremental_operation=operation)
    topic = ConfigResource("topic", "__transaction_state", incremental_configs=[entry])
    admin.incremental_alter_configs([topic])[topic].result()


def measure_kafka(bench: Bench, kafka: Kafka, workload: Workload, out: Path) -> Run:
    syncs = ("--topic-config", "flush.messages=1") if out.parent.name == KAFKA_SYNCED else ()
    admin = AdminClient({"bootstrap.servers": kafka.address})
    if workload is TRANSACTIONS:
        sync_transaction_log(admin, bool(syncs))
    logs = shlex.quote(str(kafka.data_dir))
    evict = f"find {logs} -name '*.log' -exec dd if={{}} iflag=nocache count=0 status=none ';'"
    with bench.cache_filled(workload) as refill:
        evict_flags = ("--before-load", f"sync; {evict}; {refill}") if workload is BACKLOG else ()
        run = measure(bench, kafka, workload, out, *syncs, *evict_flags)
    # Only now, or its unwritten pages would be dropped before they cost anything.
    admin.delete_topics([workload.name])[workload.name].result()
    bench.wait_until_gone(kafka.data_dir, f"{workload.name}-*")
    return run


@contextmanager
def running_ringmill(bench: Bench, side: str) -> Iterator[Ringmill]:
    settings = RETENTION_CHECKS | {"durability": "written" if side == WRITTEN else "synced"}
    # As much as Kafka's heap. Kafka has the page cache besides.
    with bench.ringmill(*bench.one_core(), "--memory", "1GiB", *set_flags(settings)) as broker:
        broker.start()
        yield broker


def measure_ringmill(bench: Bench, workload: Workload, out: Path) -> Run:
    side = out.parent.name
    keeps = ("--topic-config", "retention.bytes=-1") if side == UNDELETED else ()
    with running_ringmill(bench, side) as broker:
        metrics = ("--broker-metrics", broker.http_address)
        return measure(bench, broker, workload, out, *metrics, *keeps)


def limits(runs: list[Run], metric: str, fio_mb_per_s: list[float]) -> list[str]:
    """What besides the broker held back most of these runs. The disk is known once fio has run."""
    megabytes = METRICS[metric if metric.endswith("MB/s") else "MB/s"]
    is_disk = median(map(megabytes, runs)) >= DISK_BOUND * median(fio_mb_per_s or [math.inf])
    is_load = sum("whole core" in str(run.result["warnings"]) for run in runs) > len(runs) / 2
    return [name for name, holds in (("disk", is_disk), ("loadgen", is_load)) if holds]


def compare(workload: Workload, bench: Bench) -> Iterator[Measurement]:
    directory = bench.options.json.parent / workload.name
    shutil.rmtree(directory, ignore_errors=True)
    runs: dict[str, list[Run]] = {SYNCED: [], WRITTEN: [], KAFKA: [], KAFKA_SYNCED: []}
    turns = [KAFKA, KAFKA_SYNCED, SYNCED, WRITTEN]
    if workload is RETENTION:
        turns.append(UNDELETED)
        runs[UNDELETED] = []
    fio, syncs = [], []
    kafka = bench.shared(running_kafka)
    bench.hold_spare_memory()
    # Workloads at a fixed rate run code that those before them have warmed, but in `latency`
    # the little that is left to compile would make up the tail.
    is_warm = bench.kafka_is_warm and workload.is_paced and workload is not LATENCY
    # On one CPU, its JIT compiler competes with the load for minutes.
    kafka.pin(bench.all_cpus)
    warm_up(bench, kafka, workload, WARMUP_ROUND_S if is_warm else bench.options.kafka_warmup)
    if workload is LATENCY:
        bench.loadgen(kafka, workload, "--duration", f"{bench.options.kafka_warmup}s")
    kafka.pin({bench.options.broker_cpu})
    bench.kafka_is_warm = True
    for repeat in range(1, bench.options.repeats + 1):
        for side in turns:
            out = directory / side / str(repeat)
            if side in (KAFKA, KAFKA_SYNCED):
                runs[side].append(measure_kafka(bench, kafka, workload, out))
            else:
                runs[side].append(measure_ringmill(bench, workload, out))
            lead = workload.metrics[0]
            note(f"  {side}: {METRICS[lead](runs[side][-1]):,.1f} {lead}")
        if any(target.less_bare_sync for target in workload.targets):
            syncs.append(bench.bare_sync_us())
        if any(target.against == FIO for target in workload.targets):
            # The same amount, since a short write can vanish into the device's cache.
            size = runs[SYNCED][-1].result["acked"] * workload.record_bytes
            fio.append(bench.fio_mb_per_s(size))
            bench.fio = fio
            note(f"  fio: {fio[-1]:,.0f} MB/s")
    bench.write_page([directory / side for side in turns], directory / "report.html")
    yield from measurements(workload, runs, bench.fio, syncs)


def measurements(
    workload: Workload, runs: dict[str, list[Run]], fio: list[float], syncs: list[dict[str, float]]
) -> Iterator[Measurement]:
    for metric in workload.metrics:
        name, is_rate = f"{workload.name}, {metric}", metric.endswith(RATES)
        samples = {side: list(map(METRICS[metric], runs[side])) for side in runs} | {FIO: fio}
        bounds = {side: limits(runs[side], metric, fio) if is_rate else [] for side in runs}
        for ours, theirs in PAIRINGS:
            limited_by = sorted({*bounds[ours], *bounds[theirs]})
            yield Measurement(
                name, samples[ours], theirs, samples[theirs], side=ours, limited_by=limited_by
            )
        for target in (it for it in workload.targets if it.metric == metric):
            label, measured = name, samples[SYNCED]
            if target.less_bare_sync:
                bare = [sync[metric] for sync in syncs]
                yield Measurement(f"a bare 4 KiB sync, {metric}", bare)
                label, measured = f"{name} less that", [it - median(bare) for it in measured]
            yield Measurement(
                *(label, measured, target.against, samples[target.against]),
                at_least=target.ratio if is_rate else None,
                at_most=None if is_rate else target.ratio,
            )
