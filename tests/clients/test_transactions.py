"""Each client's transactional producer, read by the same client's consumer."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial

import pytest

from drivers import Isolation
from drivers.confluent import Confluent
from drivers.java import Java
from drivers.kcat import Kcat, kcat
from drivers.program import FRANZ_GO, Program
from harness.protocol.confluent import create_topic
from harness.wait import wait_for
from samples import by_partition, numbered
from transactions import Producer, Refused, Settings, Step
from transactions.offsets import OffsetReader
from transactions.producers import ConfluentProducer, FranzProducer, JavaProducer
from transactions.system_librdkafka import SystemProducer

pytestmark = pytest.mark.timeout(300)

PARTITIONS = 3
# The default of transaction.max.timeout.ms.
TIMEOUT_MS_MAX = 900_000
FENCED = r"(?i)fenced|old epoch"

Reader = Java | Confluent | Kcat | Program


class Topic:
    """A topic, and one client to write and read it."""

    def __init__(
        self, address: str, name: str, make: Callable[[Settings], Producer], reader: Reader
    ) -> None:
        self.address, self.name, self.source = address, name, f"{name}-in"
        self.offset_reader = OffsetReader(address)
        self._make, self._reader = make, reader
        self._cleanup = ExitStack()
        create_topic(address, name, PARTITIONS)

    def close(self) -> None:
        self._cleanup.close()

    def producer(self, timeout_ms: int = 300_000) -> Producer:
        producer = self._make(Settings(self.address, self.name, self.source, timeout_ms))
        self._cleanup.callback(producer.close)
        producer.step("init")
        return producer

    def await_markers(self) -> None:
        self.offset_reader.await_markers(self.name, PARTITIONS)

    def expect(self, isolation: Isolation, *values: str) -> None:
        """Each partition must show just these."""
        records = self._reader.consume(self.address, self.name, PARTITIONS, isolation)
        found = [(record.partition, record.value) for record in by_partition(records)]
        assert found == [(p, value.encode()) for p in range(PARTITIONS) for value in values]


@pytest.fixture(params=["java", "confluent", "system_librdkafka", "franz_go"])
def topic(address: str, name: str, java: Java, request: pytest.FixtureRequest) -> Iterator[Topic]:
    clients: dict[str, tuple[Callable[[Settings], Producer], Reader]] = {
        "java": (partial(JavaProducer, java), java),
        "confluent": (ConfluentProducer, Confluent()),
        "system_librdkafka": (SystemProducer, Kcat()),
        "franz_go": (FranzProducer, Program(FRANZ_GO)),
    }
    with closing(Topic(address, name, *clients[request.param])) as topic:
        yield topic


def write(producer: Producer, *values: str) -> None:
    """Begins a transaction, and sends each value to every partition."""
    producer.step("begin")
    for value in values:
        for partition in range(PARTITIONS):
            producer.step("send", partition, value)


def commit(producer: Producer, *values: str) -> None:
    write(producer, *values)
    producer.step("commit")


def test_committed_records_appear_once_and_aborted_ones_never(topic: Topic) -> None:
    producer = topic.producer()
    write(producer, "aborted first")
    producer.step("abort")
    commit(producer, "a", "b")
    commit(producer, "c")
    write(producer, "aborted", "too")
    producer.step("abort")
    commit(producer, "d")
    topic.await_markers()
    topic.expect("read_committed", "a", "b", "c", "d")
    topic.expect("read_uncommitted", "aborted first", "a", "b", "c", "aborted", "too", "d")


def test_an_open_transaction_holds_the_reader_back(topic: Topic) -> None:
    producer = topic.producer()
    commit(producer, "before")
    write(producer, "open")
    for partition in range(PARTITIONS):
        kcat(topic.address, "-P", "-t", topic.name, "-p", partition, stdin=b"plain")
    topic.expect("read_uncommitted", "before", "open", "plain")
    topic.expect("read_committed", "before")
    producer.step("commit")
    topic.await_markers()
    topic.expect("read_committed", "before", "open", "plain")


@pytest.mark.parametrize("step", ["send", "commit"])
def test_a_zombie_is_fenced(topic: Topic, step: Step) -> None:
    zombie = topic.producer()
    commit(zombie, "before")
    write(zombie, "left open")
    successor = topic.producer()
    write(successor, "after")
    with pytest.raises(Refused, match=FENCED):
        zombie.step(step, 0, "late")
    successor.step("commit")
    topic.await_markers()
    topic.expect("read_committed", "before", "after")
    topic.expect("read_uncommitted", "before", "left open", "after")


def test_offsets_take_effect_only_on_commit(topic: Topic) -> None:
    create_topic(topic.address, topic.source, 1)
    Confluent().produce(topic.address, topic.source, numbered(range(10)), "none")
    offsets = partial(topic.offset_reader.offsets, topic.name, topic.source)
    producer = topic.producer()

    write(producer, "a")
    producer.step("advance", 3)
    assert offsets() == {}
    producer.step("commit")
    wait_for("the offset to be 3", lambda: offsets() == {0: 3})

    write(producer, "aborted")
    producer.step("advance", 9)
    assert offsets() == {0: 3}
    producer.step("abort")
    # A transaction can write only once the one before has all its markers.
    write(producer, "b")
    assert offsets() == {0: 3}
    producer.step("advance", 5)
    producer.step("commit")
    wait_for("the offset to be 5", lambda: offsets() == {0: 5})


def test_a_timeout_over_the_maximum_is_refused(topic: Topic) -> None:
    producer = topic.producer(TIMEOUT_MS_MAX)
    write(producer, "undisturbed")
    with pytest.raises(Refused, match=r"(?i)timeout is larger than the maximum"):
        topic.producer(TIMEOUT_MS_MAX + 1)
    producer.step("commit")
    topic.await_markers()
    topic.expect("read_committed", "undisturbed")
