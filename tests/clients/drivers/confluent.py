"""confluent-kafka, on the recent librdkafka that it bundles."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from drivers import TIMEOUT_S, Isolation, Record, check_offsets


def create_topic(
    address: str, topic: str, partitions: int, config: dict[str, str] | None = None
) -> None:
    admin = AdminClient({"bootstrap.servers": address})
    admin.create_topics([NewTopic(topic, partitions, config=config or {})])[topic].result(TIMEOUT_S)


class Confluent:
    sends_every_null = True

    def produce(self, address: str, topic: str, records: Sequence[Record], codec: str) -> None:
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

    def consume(
        self, address: str, topic: str, partitions: int, isolation: Isolation = "read_committed"
    ) -> list[Record]:
        config: dict[str, Any] = {
            "bootstrap.servers": address,
            # The client insists on a group, though it joins none.
            "group.id": "unused",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "check.crcs": True,
            "isolation.level": isolation,
        }
        records = []
        unfinished = set(range(partitions))
        with closing(Consumer(config)) as consumer:
            consumer.assign([TopicPartition(topic, p, OFFSET_BEGINNING) for p in unfinished])
            while unfinished:
                m: Any = consumer.poll(TIMEOUT_S)
                if m is None:
                    raise TimeoutError(f"partitions {unfinished} never reached their end")
                if not m.error():
                    headers = tuple(m.headers() or ())
                    records.append(Record(m.partition(), m.offset(), m.key(), m.value(), headers))
                elif m.error().code() == KafkaError._PARTITION_EOF:
                    unfinished.discard(m.partition())
                else:
                    raise KafkaException(m.error())
        return records
