"""What the broker says of offsets, whichever client is under test."""

from collections.abc import Callable

from confluent_kafka import (
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaException,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from harness.wait import TIMEOUT_S, T, wait_for


def retry(what: str, ask: Callable[[], T]) -> T:
    """librdkafka gives up on a leader or a coordinator that is not ready yet."""

    def attempt() -> T | None:
        try:
            return ask()
        except KafkaException as error:
            print(f"Asking for {what}: {error}")
            return None

    return wait_for(what, attempt, interval=0.1)


class OffsetReader:
    def __init__(self, address: str) -> None:
        self._admin = AdminClient({"bootstrap.servers": address})

    def ends(self, topic: str, partitions: int, stable: bool = False) -> list[int]:
        """The high watermarks, or the last stable offsets."""
        level = IsolationLevel.READ_COMMITTED if stable else IsolationLevel.READ_UNCOMMITTED
        latest = OffsetSpec.latest()  # type: ignore[no-untyped-call]
        asked = {TopicPartition(topic, p): latest for p in range(partitions)}

        def ask() -> list[int]:
            answers = self._admin.list_offsets(
                asked, isolation_level=level, request_timeout=TIMEOUT_S
            )
            return [answers[partition].result().offset for partition in asked]

        return retry(f"the ends of {topic}", ask)

    def await_markers(self, topic: str, partitions: int) -> None:
        """The end of a transaction may be acknowledged before its markers are written."""
        wait_for(
            f"every transaction in {topic} to end",
            lambda: self.ends(topic, partitions, stable=True) == self.ends(topic, partitions),
        )

    def offsets(self, group: str, topic: str) -> dict[int, int]:
        """Those committed, whether or not a transaction holds newer ones."""
        asked = [ConsumerGroupTopicPartitions(group)]
        answer = retry(
            f"the offsets of {group}",
            lambda: self._admin.list_consumer_group_offsets(asked)[group].result(TIMEOUT_S),
        )
        return {p.partition: p.offset for p in answer.topic_partitions if p.topic == topic}
