"""Creates and fills topics with confluent-kafka."""

from collections.abc import Sequence
from functools import partial

from confluent_kafka import KafkaError, KafkaException, Message, Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from harness.protocol.records import Record, check_offsets
from harness.wait import TIMEOUT_S


def create_topic(
    address: str, topic: str, partitions: int, config: dict[str, str] | None = None
) -> None:
    admin = AdminClient({"bootstrap.servers": address})
    admin.create_topics([NewTopic(topic, partitions, config=config or {})])[topic].result(TIMEOUT_S)


def produce_records(address: str, topic: str, records: Sequence[Record], codec: str) -> None:
    producer = Producer({"bootstrap.servers": address, "compression.type": codec})
    offsets: list[int | None] = [None] * len(records)

    def delivered(index: int, error: KafkaError | None, message: Message) -> None:
        if error:
            raise KafkaException(error)
        offsets[index] = message.offset()

    for index, record in enumerate(records):
        producer.produce(
            topic,
            partition=record.partition,
            key=record.key,
            value=record.value,
            headers=list(record.headers),
            on_delivery=partial(delivered, index),
        )
    producer.flush(TIMEOUT_S)
    check_offsets(records, offsets)
