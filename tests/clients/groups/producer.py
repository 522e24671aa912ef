"""Keeps records flowing to every partition of some topics."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from confluent_kafka import KafkaError, Message, Producer

from harness.errors import Failure
from harness.wait import TIMEOUT_S

ROUND_S = 0.05


class BackgroundProducer:
    def __init__(self, address: str, next_value: Callable[[], str] = lambda: "x") -> None:
        # Each round sends one record to each partition.
        self.rounds = 0
        self._next_value = next_value
        self._producer = Producer({"bootstrap.servers": address, "enable.idempotence": True})
        self._partitions: list[tuple[str, int]] = []
        self._ends: dict[str, int] = {}
        self._errors: list[KafkaError] = []
        self._sending = threading.Lock()
        self._stopping = threading.Event()
        self._sender = threading.Thread(target=self._send, daemon=True)
        self._sender.start()

    def add(self, topic: str, partitions: int) -> None:
        self._partitions = [*self._partitions, *((topic, p) for p in range(partitions))]

    def ends(self) -> dict[str, int]:
        """The offset after the last acknowledged record, by `TOPIC:PARTITION`."""
        if self._errors:
            raise Failure(f"a record was refused: {self._errors[0]}")
        return dict(self._ends)

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._sending:
            yield

    def stop(self) -> None:
        self._stopping.set()
        self._sender.join()

    def _send(self) -> None:
        while not self._stopping.wait(ROUND_S):
            with self._sending:
                for topic, partition in self._partitions:
                    value = self._next_value()
                    self._producer.produce(
                        topic, value, partition=partition, on_delivery=self._done
                    )
                self._producer.flush(TIMEOUT_S)
            self.rounds += 1

    def _done(self, error: KafkaError | None, message: Message) -> None:
        if error:
            self._errors.append(error)
        elif (offset := message.offset()) is not None:
            self._ends[f"{message.topic()}:{message.partition()}"] = offset + 1
