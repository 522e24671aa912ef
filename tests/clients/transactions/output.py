"""Follows what an application commits to a topic, while it and the brokers fail."""

import signal
from collections import Counter
from collections.abc import Callable
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, TopicPartition

from drivers.confluent import Confluent
from harness.process.application import Application
from harness.protocol.records import Record
from transactions.offsets import OffsetReader

# Records in each partition.
PROGRESS = 15


class Output:
    def __init__(self, address: str, topic: str, partitions: int, writer: Application) -> None:
        self.records: list[Record] = []
        self._address, self._topic, self._partitions = address, topic, partitions
        self._writer = writer
        self._consumer = Consumer(
            {
                "bootstrap.servers": address,
                "group.id": "unused",
                "enable.auto.commit": False,
                "isolation.level": "read_committed",
                # A log that went backwards must fail the test.
                "auto.offset.reset": "error",
                "reconnect.backoff.max.ms": 200,
                "log_level": 2,
            }
        )
        start = [TopicPartition(topic, p, OFFSET_BEGINNING) for p in range(partitions)]
        self._consumer.assign(start)

    def close(self) -> None:
        self._consumer.close()

    def wait_until(self, what: str, holds: Callable[[], object]) -> None:
        def probe() -> object:
            self._read()
            return holds()

        self._writer.wait_for(what, probe)

    def await_progress(self) -> None:
        """Until each partition shows some records that were written after this call."""
        ends = OffsetReader(self._address).ends(self._topic, self._partitions)

        def passed() -> bool:
            newer = Counter(r.partition for r in self.records if r.offset >= ends[r.partition])
            return all(newer[partition] >= PROGRESS for partition in range(self._partitions))

        self.wait_until(f"commits to {self._topic} past {ends}", passed)

    def freeze_writer_in_a_transaction(self) -> None:
        """Its commit may already be on the way."""
        offset_reader, where = OffsetReader(self._address), (self._topic, self._partitions)

        def caught() -> bool:
            self._writer.signal(signal.SIGSTOP)
            is_open = offset_reader.ends(*where) > offset_reader.ends(*where, stable=True)
            if not is_open:
                self._writer.signal(signal.SIGCONT)
            return is_open

        self._writer.wait_for(f"an open transaction in {self._topic}", caught)

    def aborted(self) -> int:
        """How many records were passed over."""
        read = {r.partition: r.offset for r in self.records}
        every = Confluent().consume(
            self._address, self._topic, self._partitions, "read_uncommitted"
        )
        return sum(r.offset <= read[r.partition] for r in every) - len(self.records)

    def _read(self) -> None:
        messages: list[Any] = self._consumer.consume(100_000, 0)
        for m in messages:
            if m.error():
                raise KafkaException(m.error())
            self.records.append(Record(m.partition(), m.offset(), m.key(), m.value()))
