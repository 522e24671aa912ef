"""confluent-kafka, on the recent librdkafka that it bundles."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    TopicPartition,
)

from drivers import Isolation
from harness.protocol.confluent import produce_records
from harness.protocol.records import Record
from harness.wait import TIMEOUT_S


class Confluent:
    sends_every_null = True

    def produce(self, address: str, topic: str, records: Sequence[Record], codec: str) -> None:
        produce_records(address, topic, records, codec)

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
