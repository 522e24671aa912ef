from collections.abc import Iterable
from contextlib import closing

from kafka import ConsumerRebalanceListener, KafkaConsumer, TopicPartition
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.coordinator.assignors.range import RangePartitionAssignor

from python.member import keyword_config, keyword_subscription, report, report_move, start

# If a poll times out in a rebalance that a new topic caused, kafka-python 3.0.13 never takes up
# its assignment. Records end each poll long before this.
POLL_MS = 60_000


class Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        report_move("assign", assigned)

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        report_move("revoke", revoked)


settings, leaving = start()
assignor = RangePartitionAssignor if settings.rebalance == "eager" else CooperativeStickyAssignor
config = keyword_config(settings) | {"partition_assignment_strategy": [assignor]}
with closing(KafkaConsumer(**config)) as consumer:
    consumer.subscribe(**keyword_subscription(settings), listener=Listener())
    while not leaving.is_set():
        for batch in consumer.poll(POLL_MS).values():
            for record in batch:
                report("record", f"{record.topic}:{record.partition}", record.offset)
    # Closing does not call the listener.
    report_move("revoke", consumer.assignment())
