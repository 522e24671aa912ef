"""aiokafka."""

import asyncio
from collections.abc import Sequence

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from harness.protocol.records import Record, check_offsets
from harness.wait import TIMEOUT_S


class Aiokafka:
    sends_every_null = False

    def produce(self, address: str, topic: str, records: Sequence[Record], codec: str) -> None:
        check_offsets(records, asyncio.run(send(address, topic, records, codec)))

    def consume(self, address: str, topic: str, partitions: int) -> list[Record]:
        return asyncio.run(read(address, [TopicPartition(topic, p) for p in range(partitions)]))


async def send(address: str, topic: str, records: Sequence[Record], codec: str) -> list[int]:
    compression = None if codec == "none" else codec
    producer = AIOKafkaProducer(bootstrap_servers=address, compression_type=compression)
    async with asyncio.timeout(TIMEOUT_S), producer:
        sent = [
            await producer.send(topic, r.value, r.key, r.partition, headers=list(r.headers))
            for r in records
        ]
        return [(await future).offset for future in sent]


async def read(address: str, assigned: list[TopicPartition]) -> list[Record]:
    records = []
    async with asyncio.timeout(TIMEOUT_S), AIOKafkaConsumer(bootstrap_servers=address) as consumer:
        consumer.assign(assigned)
        await consumer.seek_to_beginning()
        for partition, end in (await consumer.end_offsets(assigned)).items():
            while await consumer.position(partition) < end:
                m = await consumer.getone(partition)
                records.append(Record(m.partition, m.offset, m.key, m.value, tuple(m.headers)))
    return records
