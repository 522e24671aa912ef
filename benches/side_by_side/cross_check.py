"""loadgen beside Kafka's ProducerPerformance, each on one core, against the same broker."""

import re
from collections.abc import Iterator

from harness.errors import Failure
from harness.process.jvm import java_command
from harness.process.server import Server
from side_by_side.bench import Bench
from side_by_side.report import Measurement
from side_by_side.workloads import Workload

# One producer of 100-byte records, with the Java client's batch size and linger.
SHAPE = ("--producers", 1, "--record-size", 100, "--batch-size", "16KiB", "--linger", "5ms")
FIXED_RATE = 20_000
# Enough that the JIT compiler's work is a small part of a run at full speed.
FULL_SPEED_RECORDS = 5_000_000
FIXED_RATE_RECORDS = 200_000
SUMMARY = r"([\d.]+) records/sec .* ([\d.]+) ms avg latency, .* 50th"


def java_producer(bench: Bench, broker: Server, records: int, rate: int) -> tuple[float, float]:
    """Records a second and their mean latency in ms, after as many again to warm up."""
    output = bench.output_of(
        "ProducerPerformance",
        [
            *("taskset", "--cpu-list", bench.options.load_cpu),
            *java_command("org.apache.kafka.tools.ProducerPerformance", "-XX:+UseSerialGC"),
            *("--bootstrap-server", broker.address, "--topic", "java", "--record-size", 100),
            *("--num-records", 2 * records, "--warmup-records", records, "--throughput", rate),
        ],
    )
    if not (found := re.findall(SUMMARY, output)):
        raise Failure(f"ProducerPerformance gave no summary:\n{output}")
    return float(found[-1][0]), float(found[-1][1])


def loadgen(bench: Bench, broker: Server, rate: object) -> tuple[float, float]:
    """Records a second and their median latency in ms."""
    flags = (*SHAPE, "--idempotence", "--consumers", 0, "--rate", rate)
    length = ("--duration", f"{bench.options.duration}s")
    result = bench.loadgen(broker, Workload("latency", 100, ()), *flags, *length)
    return result["records_per_s"], result["produce_latency_us"]["p50"] / 1000


def against_java(bench: Bench) -> Iterator[Measurement]:
    with bench.ringmill(*bench.one_core(), "--set", "num.partitions=8") as broker:
        broker.start()
        ours, theirs = [], []
        for _ in range(bench.options.repeats):
            ours.append(loadgen(bench, broker, "max")[0])
            theirs.append(java_producer(bench, broker, FULL_SPEED_RECORDS, -1)[0])
        name = "loadgen at full speed, records/s"
        yield Measurement(name, ours, "ProducerPerformance", theirs, at_least=1)
        own = loadgen(bench, broker, FIXED_RATE)
        java = java_producer(bench, broker, FIXED_RATE_RECORDS, FIXED_RATE)
        for unit, one, other in zip(("records/s", "p50 against mean, ms"), own, java, strict=True):
            yield Measurement(
                f"loadgen at {FIXED_RATE:,}/s, {unit}", [one], "ProducerPerformance", [other]
            )
