"""Three ringmill nodes beside three Kafka brokers, with three replicas and acks=all.

No node is confined to a CPU: all of them, and loadgen, share the machine.
"""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path

from harness.brokers.addresses import NODE_IDS, loopback_addresses
from harness.brokers.cluster import Cluster, kafka_cluster, ringmill_cluster
from harness.errors import Failure
from harness.process.loadgen import KEYED_LOAD, Loadgen, longest_pause_s, record_errors
from side_by_side import comparison, machine
from side_by_side.bench import Bench, note
from side_by_side.comparison import METRICS, WARMUP_ROUND_S, Run
from side_by_side.report import Measurement
from side_by_side.workloads import (
    BULK,
    KAFKA,
    LATENCY,
    MANY_PARTITIONS,
    RATES,
    SMALL_BATCHES,
    SYNCED,
    Workload,
)

CONDITIONS = """\
In the cluster rows, three nodes and loadgen all share those CPUs and one disk, over loopback.
Topics have 3 replicas, and writes use acks=all with min.insync.replicas=2. ringmill syncs before it
acknowledges and Kafka does not. Each has its default timeouts. A pause under 0.1 s shows as 0.1."""

REPORTED = {
    SMALL_BATCHES: ("records/s", "p99 µs"),
    BULK: ("MB/s",),
    LATENCY: ("p50 µs", "p99 µs", "end-to-end p99 µs"),
}
RATE_RATIOS_MIN = {SMALL_BATCHES: 4}
REPLICATED = ("--replicas", len(NODE_IDS), "--acks", "all")
FAILOVER_RATE = 1000
# It bounds the load of a run that is stuck.
FAILOVER_S_MAX = 300
IDLE_PARTITIONS = 3000
# A node writes a checkpoint soon after a load ends, which is no part of being idle.
CHECKPOINT_WAIT_S = 10


@contextmanager
def running_ringmill(bench: Bench, **settings: object) -> Iterator[Cluster]:
    # As much as Kafka's heap.
    settings = {"durability": "synced", "memory": "1GiB", **settings}
    with (
        bench.directory() as directory,
        ringmill_cluster(
            bench.options.ringmill, directory, loopback_addresses(), settings
        ) as cluster,
    ):
        cluster.start()
        cluster.wait_until_in_sync()
        yield cluster


@contextmanager
def running_kafka(bench: Bench) -> Iterator[Cluster]:
    with bench.directory() as directory, kafka_cluster(directory, loopback_addresses()) as cluster:
        cluster.start()
        cluster.wait_until_in_sync()
        yield cluster


def measure(bench: Bench, cluster: Cluster, workload: Workload, out: Path) -> Run:
    for node in cluster.nodes.values():
        bench.wait_until_gone(node.data_dir, "loadgen-*")
    bench.settle()
    flags = ("--label", f"{out.parent.name} cluster", "--duration", f"{bench.options.duration}s")
    return Run(bench.loadgen(cluster, workload, *REPLICATED, *flags, out=out), kernel_cpu_s=0)


def compare(bench: Bench, kafka: Cluster, workload: Workload) -> Iterator[Measurement]:
    directory = bench.options.json.parent / f"cluster-{workload.name}"
    shutil.rmtree(directory, ignore_errors=True)
    runs: dict[str, list[Run]] = {KAFKA: [], SYNCED: []}
    lead = REPORTED[workload][0]
    for repeat in map(str, range(1, bench.options.repeats + 1)):
        with bench.cache_filled(workload):
            runs[KAFKA].append(measure(bench, kafka, workload, directory / KAFKA / repeat))
        with running_ringmill(bench) as ours:
            runs[SYNCED].append(measure(bench, ours, workload, directory / SYNCED / repeat))
        for side, done in runs.items():
            note(f"  {workload.name}, {side}: {METRICS[lead](done[-1]):,.1f} {lead}")
    bench.write_page([directory / side for side in runs], directory / "report.html")
    for metric in REPORTED[workload]:
        samples = {side: list(map(METRICS[metric], done)) for side, done in runs.items()}
        yield Measurement(
            *(f"cluster, {workload.name}, {metric}", samples[SYNCED], KAFKA, samples[KAFKA]),
            at_least=RATE_RATIOS_MIN.get(workload) if metric.endswith(RATES) else None,
        )


def failover_pauses(bench: Bench, cluster: Cluster) -> list[float]:
    """Kills the nodes in turn, so three kills include the controller."""
    repeats, flags = bench.options.repeats, (*KEYED_LOAD, "--rate", FAILOVER_RATE)
    bench.settle()
    with (
        bench.directory() as directory,
        Loadgen(
            bench.options.loadgen, directory, cluster.address, repeats * FAILOVER_S_MAX, flags
        ) as load,
    ):
        load.start()
        outages = []
        for node in islice(cycle(NODE_IDS), repeats):
            cluster.wait_until_balanced()
            time.sleep(bench.options.warmup)
            outages.append(cluster.fail_over(node))
        cluster.wait_until_in_sync()
        result = load.finish()
    if any(record_errors(result).values()):
        raise Failure(f"the check failed after kill -9: {record_errors(result)}")
    return [longest_pause_s(result, *outage) for outage in outages]


def against_kafka(bench: Bench) -> Iterator[Measurement]:
    with running_kafka(bench) as kafka:
        for workload in REPORTED:
            # The last runs code that the others have warmed.
            seconds = bench.options.kafka_warmup
            seconds = min(seconds, WARMUP_ROUND_S) if workload is LATENCY else seconds
            comparison.warm_up(bench, kafka, workload, seconds, *REPLICATED)
            # Only once Kafka's heaps have grown.
            bench.hold_spare_memory()
            yield from compare(bench, kafka, workload)
        theirs = failover_pauses(bench, kafka)
        note(f"  failover, {KAFKA}: {theirs} s")
    with running_ringmill(bench) as cluster:
        ours = failover_pauses(bench, cluster)
    yield Measurement("cluster, pause after kill -9 of a leader, s", ours, KAFKA, theirs)
    yield Measurement("cluster, the longest of those pauses, s", [max(ours)], at_most=3)


def idle(bench: Bench) -> Iterator[Measurement]:
    """The partitions are written to first, so that replication has to go idle."""
    with running_ringmill(bench, **{"leader.imbalance.check.interval.seconds": 300}) as cluster:
        shape = ("--partitions", IDLE_PARTITIONS, "--keep-topic", "--timeout", "90s")
        load = ("--backlog", f"{4 * IDLE_PARTITIONS}KiB", "--warmup", 0, "--duration", "1s")
        bench.loadgen(cluster, MANY_PARTITIONS, *REPLICATED, *shape, *load)
        cluster.wait_until_in_sync()
        time.sleep(CHECKPOINT_WAIT_S)
        pids = [node.pid for node in cluster.nodes.values()]
        percentages = machine.cpu_percentages(pids, bench.options.duration)
        cluster.wait_until_in_sync()
    name = f"cluster, {IDLE_PARTITIONS:,} idle partitions, % of a core"
    yield Measurement(f"{name} for each node", percentages)
    yield Measurement(f"{name} for the busiest", [max(percentages)], at_most=5)
