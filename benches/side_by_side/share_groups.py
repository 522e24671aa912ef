"""Share groups: many slow consumers on default settings, the rate with no work, and delays."""

import time
from collections.abc import Iterator

from confluent_kafka import Producer

from harness.brokers.kafka import Kafka
from harness.brokers.ringmill import Ringmill
from harness.process.server import Server
from harness.protocol.confluent import create_topic
from harness.wait import TIMEOUT_S
from side_by_side.bench import Bench, note
from side_by_side.report import Measurement
from side_by_side.workloads import KAFKA, Workload

WORK_QUEUE = Workload("work-queue", 100, ())
# Of its 300 consumers, at 5 ms a record.
POSSIBLE_PER_S = 60_000
NO_WORK = ("--work", 0, "--consumers", 8)
# The backlogs last for these rates. What is left has to be read for the check.
NO_WORK_PER_S_MAX, KAFKA_NO_WORK_PER_S_MAX = 4_000_000, 800_000
# Kafka takes seconds to start a share partition.
WARMUP_S = 3
KAFKA_SETTINGS = {"group.share.max.size": 1000}
DELAYED = 1_000_000
DELAY_S = 20


def accepted_per_s(bench: Bench, broker: Server, records_per_s: int, *flags: object) -> float:
    bench.settle()
    seconds = bench.options.duration
    backlog = round(records_per_s * (WARMUP_S + seconds) * WORK_QUEUE.record_bytes)
    flags = ("--backlog", backlog, "--warmup", f"{WARMUP_S}s", "--duration", f"{seconds}s", *flags)
    result = bench.loadgen(broker, WORK_QUEUE, *flags, "--timeout", "120s")
    note(f"  {result['accepted_per_s']:,.0f} accepted/s")
    if result["accepted_per_s"] > 0.9 * records_per_s:
        bench.warnings.add("a share group may have run out of backlog")
    return float(result["accepted_per_s"])


def rates(bench: Bench, broker: Server, most: int) -> tuple[list[float], list[float]]:
    rounds = range(bench.options.repeats)
    slow = [accepted_per_s(bench, broker, 2 * POSSIBLE_PER_S) for _ in rounds]
    return slow, [accepted_per_s(bench, broker, most, *NO_WORK) for _ in rounds]


def against_kafka(bench: Bench) -> Iterator[Measurement]:
    with bench.ringmill(*bench.one_core(), "--memory=1GiB") as broker:
        broker.start()
        slow, fast = rates(bench, broker, NO_WORK_PER_S_MAX)
    with bench.directory() as directory, Kafka(directory, KAFKA_SETTINGS) as kafka:
        kafka.start()
        accepted_per_s(bench, kafka, KAFKA_NO_WORK_PER_S_MAX, *NO_WORK)
        kafka.pin({bench.options.broker_cpu})
        kafka_slow, kafka_fast = rates(bench, kafka, KAFKA_NO_WORK_PER_S_MAX)
    name = "share group, 300 consumers with 5 ms of work, records/s"
    yield Measurement(name, slow, "the possible rate", [POSSIBLE_PER_S], at_least=0.9)
    yield Measurement(name, slow, KAFKA, kafka_slow)
    name = "share group, 8 consumers with no work, records/s"
    yield Measurement(name, fast, KAFKA, kafka_fast, at_least=3)


def consume(bench: Bench, broker: Ringmill, count: int) -> None:
    command = [bench.options.ringmill, "consume", "delayed", "-b", broker.address]
    bench.output_of("consume", [*command, "--share-group", "g", "-n", count])


def with_delays(bench: Bench) -> Iterator[Measurement]:
    """The records are due in no order, within one second."""
    with bench.ringmill(*bench.one_core()) as broker:
        broker.start()
        create_topic(broker.address, "delayed", 1)
        configure = ["group", "config", "g", "share.auto.offset.reset=earliest"]
        bench.output_of("config", [bench.options.ringmill, *configure, "-b", broker.address])
        producer, due = Producer({"bootstrap.servers": broker.address}), time.time() + DELAY_S
        for number in range(DELAYED):
            due_ms = round(due * 1000) + number * 7919 % 1000
            producer.produce("delayed", b"", headers={"ringmill-deliver-at": str(due_ms)})
            if number % 50_000 == 0:
                producer.flush(TIMEOUT_S)
        producer.produce("delayed", b"")
        producer.flush(TIMEOUT_S)
        began = time.time()
        consume(bench, broker, 1)
        passed, memory = time.time() - began, sum(broker.metric("ringmill_group_memory_bytes"))
        consume(bench, broker, DELAYED)
        name = f"{DELAYED:,} delayed records"
        yield Measurement(f"{name}, until the one behind them is delivered, s", [passed])
        yield Measurement(f"{name}, memory, MB", [memory / 1e6])
        yield Measurement(
            f"{name}, from the first due to the last accepted, s", [time.time() - due]
        )
