"""One interface over nine Kafka clients.

Producers keep their default settings, except for the codec. Consumers assign their partitions
and check CRCs, where the client can.
"""

from collections.abc import Sequence
from typing import Literal, Protocol

from harness.protocol.records import Record
from harness.protocol.segments import CODECS

Isolation = Literal["read_committed", "read_uncommitted"]

WITH_EVERY_CODEC = (
    "kcat",
    "confluent",
    "kafka_python",
    "java",
    "aiokafka",
    "franz_go",
    "sarama",
    "kafka_go",
)
CODECS_OF = dict.fromkeys(WITH_EVERY_CODEC, CODECS) | {"kafkajs": ("none", "gzip")}


class Client(Protocol):
    # Whether it can send a null header value, and a record with neither key nor value.
    sends_every_null: bool

    def produce(self, address: str, topic: str, records: Sequence[Record], codec: str) -> None:
        """Returns once all are acknowledged, each with its offset if the client tells it."""

    def consume(self, address: str, topic: str, partitions: int) -> list[Record]:
        """Reads each partition from start to end. The result is in the order of arrival."""
