"""Consumer groups: the first record, the spread over shards, commits, and an idle consumer."""

import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from confluent_kafka import Consumer, KafkaException, TopicPartition

from harness.brokers.kafka import Kafka
from harness.errors import Failure
from harness.process.jvm import SHORT_LIVED, java_command
from harness.process.server import Server
from harness.protocol.confluent import create_topic, produce_records
from harness.protocol.records import Record
from harness.wait import TIMEOUT_S, wait_for
from side_by_side import commits, machine
from side_by_side.bench import Bench, note
from side_by_side.report import Measurement

TOPIC = "events"
GROUPS = 1000
SHARDS_MIN = 4
COMMITTERS = [f"committer-{n}" for n in range(200)]
# Above this share of its core, the committing process may be what limits the rate.
LOAD_SHARE_MAX = 0.8
QUIET_PARTITIONS = 1000
VALUE = "the only record"


def create_with_one_record(broker: Server, partitions: int) -> None:
    create_topic(broker.address, TOPIC, partitions)
    produce_records(broker.address, TOPIC, [Record(0, 0, None, VALUE.encode())], "none")


def load_coordinators(broker: Server, groups: list[str]) -> None:
    """A real client has the offsets topic created, and waits until it is loaded."""
    create_with_one_record(broker, 1)
    with (
        closing(Consumer({"bootstrap.servers": broker.address, "group.id": groups[0]})) as client,
        # Kafka may not be the coordinator yet, and the wait below covers that.
        suppress(KafkaException),
    ):
        client.committed([TopicPartition(TOPIC, 0)], TIMEOUT_S)

    def all_accepted() -> bool:
        try:
            commits.commit_once(broker.address, TOPIC, groups)
        except Failure:
            return False
        return True

    wait_for("every group's first commit to be accepted", all_accepted, interval=0.1)


def first_record(bench: Bench) -> Iterator[Measurement]:
    for protocol in ("classic", "consumer"):
        times = []
        for _ in range(bench.options.repeats):
            bench.settle()
            with bench.ringmill() as broker:
                broker.start()
                create_with_one_record(broker, 1)
                times.append(first_record_ms(broker, protocol))
        yield Measurement(
            f"first group, subscribe to first record, {protocol}, ms", times, at_most=300
        )


def first_record_ms(broker: Server, protocol: str) -> float:
    config = {"bootstrap.servers": broker.address, "auto.offset.reset": "earliest"}
    # The clock starts before the client exists, since that is when it begins to connect.
    began = time.perf_counter()
    with closing(Consumer(config | {"group.id": "first", "group.protocol": protocol})) as consumer:
        consumer.subscribe([TOPIC])
        message = consumer.poll(TIMEOUT_S)
        if message is None or message.error():
            raise Failure(f"no record came: {message.error() if message else 'timed out'}")
        return (time.perf_counter() - began) * 1000


def spread(bench: Bench) -> Iterator[Measurement]:
    shards = max(SHARDS_MIN, len(os.sched_getaffinity(0)))
    with bench.ringmill("--shards", shards) as broker:
        broker.start()
        load_coordinators(broker, [f"service-{n}" for n in range(GROUPS)])
        wait_for(f"{GROUPS} groups", lambda: sum(broker.metric("ringmill_groups")) == GROUPS)
        counts = broker.metric("ringmill_groups")
    note(f"  groups on each shard: {[round(count) for count in counts]}")
    name = f"{GROUPS:,} groups on {shards} shards, most on one"
    yield Measurement(name, [max(counts)], "even share", [GROUPS / shards], at_most=1.2)


@contextmanager
def pinned(cpu: int) -> Iterator[None]:
    """Holds this thread, and processes that it starts meanwhile, to one CPU."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {cpu})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def commit_rate(bench: Bench) -> Iterator[Measurement]:
    ours, theirs = [], []
    with bench.directory() as directory, Kafka(directory) as kafka:
        kafka.start()
        load_coordinators(kafka, COMMITTERS)
        note("  warming Kafka up")
        commits.commit_for(kafka.address, TOPIC, COMMITTERS, bench.options.kafka_warmup)
        kafka.pin({bench.options.broker_cpu})
        for _ in range(bench.options.repeats):
            theirs.append(commits_per_s(bench, kafka))
            with bench.ringmill(*bench.one_core()) as broker:
                broker.start()
                load_coordinators(broker, COMMITTERS)
                ours.append(commits_per_s(bench, broker))
            note(f"  ringmill {ours[-1]:,.0f} commits/s, Kafka {theirs[-1]:,.0f}")
    yield Measurement(f"offset commits/s, {len(COMMITTERS)} groups", ours, "Kafka", theirs)


def commits_per_s(bench: Bench, broker: Server) -> float:
    with pinned(bench.options.load_cpu):
        commits.commit_for(broker.address, TOPIC, COMMITTERS, bench.options.warmup)
        bench.settle()
        began, cpu_before = time.perf_counter(), time.process_time()
        count = commits.commit_for(broker.address, TOPIC, COMMITTERS, bench.options.duration)
        seconds = time.perf_counter() - began
    load_share = (time.process_time() - cpu_before) / seconds
    note(f"  the load on {type(broker).__name__} took {load_share:.0%} of its own core")
    if load_share > LOAD_SHARE_MAX:
        bench.warnings.add(f"commits on {type(broker).__name__}: the load may be the limit")
    return count / seconds


def idle_consumer(bench: Bench) -> Iterator[Measurement]:
    with bench.directory() as directory, Kafka(directory) as kafka:
        kafka.start()
        with quiet_consumer(bench, kafka):
            note("  warming Kafka up")
            time.sleep(bench.options.kafka_warmup)
            kafka.pin({bench.options.broker_cpu})
            theirs = idle_percentages(bench, kafka)
    with bench.ringmill(*bench.one_core()) as broker:
        broker.start()
        with quiet_consumer(bench, broker):
            ours = idle_percentages(bench, broker)
    name = f"idle Java consumer of {QUIET_PARTITIONS:,} partitions, % of a core"
    yield Measurement(name, ours, "Kafka", theirs)


@contextmanager
def quiet_consumer(bench: Bench, broker: Server) -> Iterator[None]:
    """Kafka's console consumer, with its defaults: a fetch session, heartbeats and commits."""
    create_with_one_record(broker, QUIET_PARTITIONS)
    command = [
        *("taskset", "--cpu-list", bench.options.load_cpu),
        *java_command("org.apache.kafka.tools.consumer.ConsoleConsumer", *SHORT_LIVED),
        *("--bootstrap-server", broker.address, "--topic", TOPIC),
        *("--group", "idle", "--from-beginning"),
    ]
    with bench.running("the console consumer", command, ready=VALUE):
        yield


def idle_percentages(bench: Bench, broker: Server) -> list[float]:
    bench.settle()
    seconds = bench.options.duration
    return [machine.cpu_percentage(broker.pid, seconds) for _ in range(bench.options.repeats)]
