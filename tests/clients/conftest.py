import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from drivers import Client
from drivers.aio import Aiokafka
from drivers.confluent import Confluent
from drivers.java import Java
from drivers.kafka_python import KafkaPython
from drivers.kcat import Kcat
from drivers.program import FRANZ_GO, KAFKA_GO, KAFKAJS, SARAMA, Program
from groups.group import INTERVAL_MS
from harness.brokers.addresses import loopback_addresses
from harness.brokers.cluster import Cluster, kafka_cluster, ringmill_cluster
from harness.brokers.kafka import Kafka
from harness.brokers.ringmill import Ringmill
from harness.paths import broker_binary
from harness.process.jvm import SHORT_LIVED
from harness.process.server import Server

CLUSTER = {
    "shards": 1,
    "memory": "64MiB",
    "group.consumer.heartbeat.interval.ms": INTERVAL_MS,
    "auto.leader.rebalance.enable": "false",
    "transaction.state.log.num.partitions": 6,
}
KAFKA_CLUSTER = {
    "default.replication.factor": 3,
    "transaction.state.log.num.partitions": 6,
}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--kafka", action="store_true", help="check the tests against Apache Kafka")
    parser.addoption("--kills", type=int, default=3, help="rounds of kills in test_exactly_once.py")


class Brokers:
    """Starts a test's broker, which is killed when the test ends."""

    def __init__(self, directory: Path, cleanup: ExitStack) -> None:
        self._directory = directory
        self._cleanup = cleanup

    def start(self, *flags: object, shards: int = 2, wrapper: Sequence[object] = ()) -> Ringmill:
        flags = ("--shards", shards, "--memory", "256MiB", *flags)
        broker = Ringmill(broker_binary(), self._directory, flags, wrapper)
        # pytest shows this only if the test failed.
        self._cleanup.callback(lambda: print(f"The broker's log:\n{broker.log_tail()}"))
        self._cleanup.enter_context(broker).start()
        return broker


@pytest.fixture
def brokers(tmp_path: Path) -> Iterator[Brokers]:
    with ExitStack() as cleanup:
        yield Brokers(tmp_path, cleanup)


@pytest.fixture(scope="session")
def shared_kafka(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Kafka]:
    with Kafka(tmp_path_factory.mktemp("kafka"), {}, SHORT_LIVED) as kafka:
        kafka.start()
        yield kafka


@pytest.fixture
def address(brokers: Brokers, request: pytest.FixtureRequest) -> str:
    """Of the test's own broker, or with `--kafka` of one that the tests share."""
    shared = request.config.getoption("kafka")
    broker: Server = request.getfixturevalue("shared_kafka") if shared else brokers.start()
    return broker.address


@pytest.fixture
def name(request: pytest.FixtureRequest) -> str:
    """Names that differ fall on different shards, and let tests share a Kafka."""
    return f"{zlib.crc32(request.node.name.encode()):08x}"


@pytest.fixture
def cluster(tmp_path: Path, pytestconfig: pytest.Config) -> Iterator[Cluster]:
    addresses = loopback_addresses()
    if pytestconfig.getoption("kafka"):
        cluster = kafka_cluster(tmp_path, addresses, KAFKA_CLUSTER, SHORT_LIVED)
    else:
        cluster = ringmill_cluster(broker_binary(), tmp_path, addresses, CLUSTER)
    with cluster:
        cluster.start()
        yield cluster
        # pytest shows this only if the test failed.
        print(cluster.log_tail())


@pytest.fixture(scope="session")
def java() -> Iterator[Java]:
    with closing(Java()) as driver:
        yield driver


@pytest.fixture
def clients(java: Java) -> dict[str, Client]:
    return {
        "kcat": Kcat(),
        "confluent": Confluent(),
        "kafka_python": KafkaPython(),
        "java": java,
        "aiokafka": Aiokafka(),
        "franz_go": Program(FRANZ_GO),
        "sarama": Program(SARAMA),
        "kafka_go": Program(KAFKA_GO),
        "kafkajs": Program(KAFKAJS),
    }
