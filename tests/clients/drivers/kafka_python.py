"""kafka-python, which shares no code with librdkafka or the Java client."""

from collections.abc import Sequence
from contextlib import closing

from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from harness.protocol.records import Record, check_offsets
from harness.wait import TIMEOUT_S, wait_for


class KafkaPython:
    sends_every_null = False

    def produce(self, address: str, topic: str, records: Sequence[Record], codec: str) -> None:
        compression = None if codec == "none" else codec
        producer = KafkaProducer(bootstrap_servers=address, compression_type=compression)
        try:
            sent = [
                producer.send(
                    topic, partition=r.partition, key=r.key, value=r.value, headers=list(r.headers)
                )
                for r in records
            ]
            check_offsets(records, [future.get(TIMEOUT_S).offset for future in sent])
        finally:
            producer.close(timeout=TIMEOUT_S)

    def consume(self, address: str, topic: str, partitions: int) -> list[Record]:
        assigned = [TopicPartition(topic, partition) for partition in range(partitions)]
        records: list[Record] = []
        with closing(KafkaConsumer(bootstrap_servers=address)) as consumer:
            consumer.assign(assigned)
            consumer.seek_to_beginning()
            ends = consumer.end_offsets(assigned)

            def poll_to_end() -> bool:
                for batch in consumer.poll(timeout_ms=100).values():
                    records.extend(
                        Record(m.partition, m.offset, m.key, m.value, tuple(m.headers))
                        for m in batch
                    )
                return all(consumer.position(partition) >= end for partition, end in ends.items())

            wait_for("the end of every partition", poll_to_end, TIMEOUT_S, interval=0)
        return records
