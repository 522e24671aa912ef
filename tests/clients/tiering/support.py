"""What the tests of tiered storage share."""

import json
import subprocess
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

from harness.brokers.ringmill import Ringmill, set_flags
from harness.paths import broker_binary
from harness.process.command import map_str
from harness.wait import TIMEOUT_S, wait_for

QUICK: dict[str, object] = {
    **{
        "shards": 2,
        "memory": "128MiB",
        "offsets.topic.num.partitions": 2,
        "transaction.state.log.num.partitions": 2,
    },
    **{
        "remote.upload.interval.ms": 100,
        "log.retention.check.interval.ms": 100,
        "log.cleaner.backoff.ms": 100,
    },
}
TIERED = {"remote.storage.enable": "true", "local.retention.ms": "0", "retention.ms": "-1"}
START_MS = 1_704_067_200_000


class Nodes:
    """Starts single nodes, which are killed when the test ends."""

    def __init__(self, directory: Path, cleanup: ExitStack) -> None:
        self.directory, self._cleanup = directory, cleanup

    def start(self, name: str, settings: Mapping[str, object]) -> Ringmill:
        node = Ringmill(broker_binary(), self.directory / name, set_flags({**QUICK, **settings}))
        self._cleanup.callback(lambda: print(f"The log of {name}:\n{node.log_tail()}"))
        self._cleanup.enter_context(node).start()
        return node


def run(*words: object) -> subprocess.CompletedProcess[str]:
    command = map_str([broker_binary(), *words])
    return subprocess.run(command, capture_output=True, text=True, timeout=2 * TIMEOUT_S)


def cli(*words: object) -> Any:
    ended = run(*words, "--json")
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout)


def status(address: str) -> Any:
    return cli("cluster", "status", "-b", address)


def value(number: int) -> bytes:
    return f"{number:010} ".encode() * 100


def produce(address: str, topic: str, numbers: range) -> None:
    """Into partition 0, with a second between the records."""
    producer = Producer({"bootstrap.servers": address, "enable.idempotence": True})
    for number in numbers:
        producer.produce(topic, value(number), partition=0, timestamp=START_MS + 1000 * number)
    assert producer.flush(TIMEOUT_S) == 0


def read(
    address: str, topic: str, partition: int = 0, offset: int = -2
) -> list[tuple[int, Any, Any]]:
    """The offset, key and value of each committed record."""
    settings = {"bootstrap.servers": address, "group.id": "unused", "enable.auto.commit": False}
    settings |= {"enable.partition.eof": True, "check.crcs": True, "auto.offset.reset": "error"}
    records: list[tuple[int, Any, Any]] = []
    with closing(Consumer(settings)) as consumer:
        consumer.assign([TopicPartition(topic, partition, offset)])
        while message := consumer.poll(TIMEOUT_S):
            if error := message.error():
                if error.code() == KafkaError._PARTITION_EOF:
                    return records
                raise KafkaException(error)
            records.append((message.offset() or 0, message.key(), message.value()))
    raise AssertionError(f"no record after {len(records)}")


def assert_has(address: str, topic: str, numbers: range) -> None:
    assert read(address, topic) == [(number, None, value(number)) for number in numbers]


def local_bytes(address: str, topic: str) -> int:
    return sum(
        it["size_bytes"] for it in cli("topic", "describe", topic, "-b", address)["partitions"]
    )


def until_only_remote(address: str, topic: str) -> None:
    wait_for("the disk's copy to go", lambda: local_bytes(address, topic) == 0, interval=0.1)


def until_next_point(address: str) -> None:
    since = time.time()

    def is_newer() -> bool:
        asked, age_ms = time.time(), status(address)["restore_point_age_ms"]
        return age_ms is not None and asked - age_ms / 1000 > since

    wait_for("a restore point", is_newer, interval=0.1)
