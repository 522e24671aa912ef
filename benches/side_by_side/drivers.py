"""What the epoll driver costs against io_uring, and how its small writes compare with Kafka's."""

from collections.abc import Iterator

from side_by_side.bench import Bench
from side_by_side.comparison import METRICS, Run, measure, measure_kafka, running_kafka, warm_up
from side_by_side.report import Measurement
from side_by_side.workloads import BULK, KAFKA, LATENCY, MANY_PARTITIONS, SMALL_BATCHES, Workload

DRIVERS = ("epoll", "io_uring")
TIMES_KAFKA_MIN = 3


def measure_driver(bench: Bench, driver: str, workload: Workload) -> Run:
    flags = (*bench.one_core(), "--memory=1GiB", f"--set=io.driver={driver}")
    with bench.ringmill(*flags) as broker, bench.directory() as out:
        broker.start()
        return measure(bench, broker, workload, out / driver / "run")


def compare(bench: Bench) -> Iterator[Measurement]:
    kafka = bench.shared(running_kafka)
    kafka.pin(bench.all_cpus)
    warm_up(bench, kafka, SMALL_BATCHES, bench.options.kafka_warmup)
    kafka.pin({bench.options.broker_cpu})
    for workload in (SMALL_BATCHES, MANY_PARTITIONS, BULK, LATENCY):
        runs: dict[str, list[Run]] = {side: [] for side in (*DRIVERS, KAFKA)}
        for _ in range(bench.options.repeats):
            for driver in DRIVERS:
                runs[driver].append(measure_driver(bench, driver, workload))
            if workload is SMALL_BATCHES:
                with bench.directory() as out:
                    runs[KAFKA].append(measure_kafka(bench, kafka, workload, out / KAFKA / "run"))
        for metric in workload.metrics:
            ours, ring, theirs = (list(map(METRICS[metric], it)) for it in runs.values())
            name = f"{workload.name} on epoll, {metric}"
            yield Measurement(name, ours, "io_uring", ring)
            if theirs and metric == workload.metrics[0]:
                yield Measurement(name, ours, KAFKA, theirs, at_least=TIMES_KAFKA_MIN)
