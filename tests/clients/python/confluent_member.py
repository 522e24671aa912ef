import sys
from contextlib import closing

from confluent_kafka import Consumer

from python.member import POLL_MS, librdkafka_config, report, report_move, start

settings, leaving = start()
config = {"group.id": settings.group, "enable.auto.offset.store": False}
with closing(Consumer(librdkafka_config(settings) | config)) as consumer:
    consumer.subscribe(
        [settings.subscription],
        on_assign=lambda _, partitions: report_move("assign", partitions),
        on_revoke=lambda _, partitions: report_move("revoke", partitions),
    )
    while not leaving.is_set():
        if (message := consumer.poll(POLL_MS / 1000)) is None:
            continue
        if message.error():
            print(message.error(), file=sys.stderr)
            continue
        report("record", f"{message.topic()}:{message.partition()}", message.offset())
        consumer.store_offsets(message)
