import asyncio
from collections.abc import Iterable

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition

from python.member import POLL_MS, keyword_config, keyword_subscription, report, report_move, start


class Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        report_move("assign", assigned)

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        report_move("revoke", revoked)


async def main() -> None:
    settings, leaving = start()
    consumer = AIOKafkaConsumer(**keyword_config(settings))
    consumer.subscribe(**keyword_subscription(settings), listener=Listener())
    async with consumer:
        while not leaving.is_set():
            for batch in (await consumer.getmany(timeout_ms=POLL_MS)).values():
                for record in batch:
                    report("record", f"{record.topic}:{record.partition}", record.offset)
        # Stopping does not call the listener.
        report_move("revoke", consumer.assignment())


asyncio.run(main())
