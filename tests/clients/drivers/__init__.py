"""One interface over eight Kafka clients.

Producers keep their default settings, except for the codec. Consumers assign their partitions
and check CRCs, where the client can.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from harness.segments import CODECS

TIMEOUT_S = 30

Isolation = Literal["read_committed", "read_uncommitted"]

WITH_EVERY_CODEC = ("kcat", "confluent", "kafka_python", "java", "aiokafka", "franz_go", "sarama")
CODECS_OF = dict.fromkeys(WITH_EVERY_CODEC, CODECS) | {"kafkajs": ("none", "gzip")}


@dataclass(frozen=True)
class Record:
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    headers: tuple[tuple[str, bytes | None], ...] = ()


class Client(Protocol):
    # Whether it can send a null header value, and a record with neither key nor value.
    sends_every_null: bool

    def produce(self, address: str, topic: str, records: Sequence[Record], codec: str) -> None:
        """Returns once all are acknowledged, each with its offset if the client tells it."""

    def consume(self, address: str, topic: str, partitions: int) -> list[Record]:
        """Reads each partition from start to end. The result is in the order of arrival."""


def check_offsets(records: Sequence[Record], acknowledged: Sequence[int | None]) -> None:
    expected = [record.offset for record in records]
    if list(acknowledged) != expected:
        raise AssertionError(f"acknowledged at offsets {acknowledged}, not {expected}")
