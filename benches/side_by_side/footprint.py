"""Time to ready, and what the broker holds when idle and under load. It runs on every CPU."""

import time
from collections.abc import Iterator

from harness.brokers.kafka import Kafka
from harness.brokers.ringmill import Ringmill
from harness.process.server import Server
from harness.wait import wait_for
from side_by_side import machine
from side_by_side.bench import GB, Bench, note
from side_by_side.report import Measurement
from side_by_side.workloads import BULK, KAFKA, MANY_PARTITIONS, SMALL_BATCHES, Workload

MIB = 2**20

# Short, so that the amount stored ends close to the amount asked for.
FILL_ROUND_S = 1
# The load ends with the kill, long before this.
UNTIL_KILLED_S = 600
# A broker that has written this much is past creating the topic.
UNDER_LOAD_BYTES = 32 * MIB


def write_only_flags(workload: Workload, seconds: float) -> tuple[object, ...]:
    """Flags for load that is only written, to a topic that takes the next run's too."""
    topic = ("--topic", workload.name, "--keep-topic")
    return (*topic, "--consumers", 0, "--warmup", 0, "--duration", f"{seconds}s")


def start_ms(broker: Server) -> float:
    began = time.perf_counter()
    broker.start()
    return (time.perf_counter() - began) * 1000


def startup_and_idle(bench: Bench, broker: Server) -> tuple[float, float, float]:
    """Milliseconds to ready, and then the idle broker's resident MB and percentage of a core."""
    bench.settle()
    ready_ms = start_ms(broker)
    bench.settle()
    percentage = machine.cpu_percentage(broker.pid, bench.options.duration)
    return ready_ms, machine.resident_bytes(broker.pid) / 1e6, percentage


def against_kafka(bench: Bench) -> Iterator[Measurement]:
    ours, theirs = [], []
    for _ in range(bench.options.repeats):
        with bench.directory() as directory, Kafka(directory) as kafka:
            # A separate step, which its start-up time leaves out.
            kafka.format()
            theirs.append(startup_and_idle(bench, kafka))
        with bench.ringmill() as broker:
            ours.append(startup_and_idle(bench, broker))
    # The most that each may be, by itself and against Kafka.
    targets = {
        "ready on an empty directory, ms": (200, 1 / 30),
        "idle, resident MB": (40, 1 / 10),
        "idle, % of a core": (1, None),
    }
    for column, (name, (most, ratio)) in enumerate(targets.items()):
        own, other = ([run[column] for run in runs] for runs in (ours, theirs))
        yield Measurement(name, own, at_most=most)
        yield Measurement(name, own, KAFKA, other, at_most=ratio)


def recovery(bench: Bench) -> Iterator[Measurement]:
    with bench.ringmill() as broker:
        broker.start()
        stored = 0
        while stored < bench.options.stored_gb * GB:
            result = bench.loadgen(broker, BULK, *write_only_flags(BULK, FILL_ROUND_S))
            stored += result["acked"] * BULK.record_bytes
        note(f"  {stored / GB:.1f} GB stored")
        # Large batches bypass the journal. Small ones leave it full, to be replayed.
        for workload in (BULK, MANY_PARTITIONS):
            times = []
            for _ in range(bench.options.repeats):
                kill_under_load(bench, broker, workload)
                times.append(start_ms(broker))
            name = f"ready after kill -9 in {workload.name}, {stored / GB:.1f}+ GB stored, ms"
            yield Measurement(name, times, at_most=1000)


def kill_under_load(bench: Bench, broker: Ringmill, workload: Workload) -> None:
    bench.settle()
    goal = machine.written_bytes(broker.pid) + UNDER_LOAD_BYTES
    with bench.loading(broker, workload, *write_only_flags(workload, UNTIL_KILLED_S)) as loadgen:

        def has_written() -> bool:
            bench.keep_running("loadgen", loadgen, 0)
            return machine.written_bytes(broker.pid) > goal

        wait_for("the broker to write", has_written, seconds=60)
        bench.keep_running("loadgen", loadgen, bench.options.warmup)
        broker.kill()


def memory(bench: Bench) -> Iterator[Measurement]:
    budget = bench.options.memory_mib
    for workload in (BULK, SMALL_BATCHES, MANY_PARTITIONS):
        with bench.ringmill("--memory", f"{budget}MiB") as broker:
            broker.start()
            flags = write_only_flags(workload, bench.options.duration)
            bench.loadgen(broker, workload, *flags, "--consumers", 4, "--read", "during")
            peak = machine.peak_resident_bytes(broker.pid) / MIB
        name = f"{workload.name} with 4 consumers, peak resident MiB"
        yield Measurement(name, [peak], "--memory", [budget], at_most=1)
