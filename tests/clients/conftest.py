import os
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
from drivers.program import FRANZ_GO, KAFKAJS, SARAMA, Program
from harness.ringmill import Ringmill


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--kafka", action="store_true", help="run test_groups.py against Apache Kafka")


class Brokers:
    """Starts a test's broker, which is killed when the test ends."""

    def __init__(self, directory: Path, cleanup: ExitStack) -> None:
        self._directory = directory
        self._cleanup = cleanup

    def start(self, *flags: object, shards: int = 2, wrapper: Sequence[object] = ()) -> Ringmill:
        binary = Path(os.environ["BROKER_BINARY"])
        flags = ("--shards", shards, "--memory", "256MiB", *flags)
        broker = Ringmill(binary, self._directory, flags, wrapper)
        # pytest shows this only if the test failed.
        self._cleanup.callback(lambda: print(f"The broker's log:\n{broker.log_tail()}"))
        self._cleanup.enter_context(broker).start()
        return broker


@pytest.fixture
def brokers(tmp_path: Path) -> Iterator[Brokers]:
    with ExitStack() as cleanup:
        yield Brokers(tmp_path, cleanup)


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
        "kafkajs": Program(KAFKAJS),
    }
