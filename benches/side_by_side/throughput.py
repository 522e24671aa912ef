"""Rates against fio and Kafka. The two sides take turns, so that drift hits both alike."""

from collections.abc import Iterator

from harness.kafka import Kafka
from side_by_side.bench import GB, Bench, Measurement, note
from side_by_side.report import Figure
from side_by_side.workloads import BULK, Workload

# Kafka warms up in rounds, each on a topic that is then deleted, to bound the disk it fills.
WARMUP_ROUND_S = 30


def measure_ringmill(bench: Bench, workload: Workload) -> Measurement:
    with bench.ringmill(*bench.one_core()) as broker:
        broker.start()
        return bench.measure(broker, workload)


def bulk(bench: Bench) -> Iterator[Figure]:
    ours, fio = [], []
    for _ in range(bench.options.repeats):
        ours.append(measure_ringmill(bench, BULK))
        # The same amount, since a short write can vanish into the device's cache.
        fio.append(bench.fio_mb_per_s(ours[-1].records * BULK.record_bytes))
        note(f"  ringmill {ours[-1].mb_per_s:,.0f} MB/s, fio {fio[-1]:,.0f} MB/s")
    yield Figure("bulk, MB/s", [run.mb_per_s for run in ours], "fio", fio, at_least=0.8)
    costs = [run.cpu_seconds * GB / (run.records * BULK.record_bytes) for run in ours]
    yield Figure("bulk, CPU-s/GB", costs)


def against_kafka(workload: Workload, bench: Bench) -> Iterator[Figure]:
    ours, theirs = [], []
    with bench.directory() as place, Kafka(place) as kafka:
        kafka.start()
        warm_up(bench, kafka, workload)
        kafka.pin({bench.options.broker_cpu})
        for _ in range(bench.options.repeats):
            # Kafka goes first, so that it has finished deleting topics when ringmill runs.
            theirs.append(bench.measure(kafka, workload))
            ours.append(measure_ringmill(bench, workload))
            rates = ours[-1].records_per_s, theirs[-1].records_per_s
            note("  ringmill {:,.0f} records/s, Kafka {:,.0f}".format(*rates))

    def rates_of(runs: list[Measurement]) -> list[float]:
        return [run.records_per_s for run in runs]

    def costs_of(runs: list[Measurement]) -> list[float]:
        return [run.cpu_seconds * 1e6 / run.records for run in runs]

    name = workload.name
    yield Figure(f"{name}, records/s", rates_of(ours), "Kafka", rates_of(theirs), at_least=2)
    yield Figure(f"{name}, CPU-s/million", costs_of(ours), "Kafka", costs_of(theirs))


def warm_up(bench: Bench, kafka: Kafka, workload: Workload) -> None:
    """Before it is pinned: on one core, its JIT compiler competes with the load for minutes."""
    left = bench.options.kafka_warmup
    while left > 0:
        run = bench.load(kafka, workload, min(left, WARMUP_ROUND_S), keep=False)
        note(f"  warming Kafka up: {run.records_per_s:,.0f} records/s")
        left -= WARMUP_ROUND_S
