"""Members of a share group, in each client that has one.

A record's value has a letter for each delivery: a accepts, r releases, j rejects, and n renews
and then accepts. In Java, x leaves the record to the member's close. A member works until it has
had `count` deliveries, and returns each one's offset and delivery count.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from confluent_kafka import AcknowledgeType, Producer, ShareConsumer
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
)

from drivers.java import Java
from drivers.program import FRANZ_GO, Program
from harness.wait import TIMEOUT_S

VERDICTS = {"r": AcknowledgeType.RELEASE, "j": AcknowledgeType.REJECT}
Deliveries = list[tuple[int, int]]


@dataclass
class Queue:
    """A group and a topic of one name."""

    address: str
    name: str
    java: Java

    def configure(self, settings: Mapping[str, object]) -> None:
        edits = [
            ConfigEntry(key, str(value), incremental_operation=AlterConfigOpType.SET)
            for key, value in settings.items()
        ]
        group = ConfigResource("group", self.name, incremental_configs=edits)
        admin = AdminClient({"bootstrap.servers": self.address})
        admin.incremental_alter_configs([group])[group].result(TIMEOUT_S)

    def write(self, values: Iterable[str]) -> None:
        producer = Producer({"bootstrap.servers": self.address})
        for offset, value in enumerate(values):
            producer.produce(self.name, value, key=f"k{offset}", partition=0)
        assert producer.flush(TIMEOUT_S) == 0

    def tool(self, *arguments: str) -> str:
        common = ["--bootstrap-server", self.address]
        output, status = self.java.run_tool(
            "consumer.group.ShareGroupCommand", [*common, *arguments]
        )
        assert status == 0, output
        return output

    def offsets(self) -> list[tuple[int, int]]:
        """Each partition's start offset and lag."""
        rows = map(str.split, self.tool("--describe", "--group", self.name).splitlines())
        return [
            (int(row[-2]), int(row[-1]))
            for row in rows
            if row[:1] == [self.name] and "-" not in row
        ]

    def _request(self, count: int) -> dict[str, object]:
        return {"address": self.address, "topic": self.name, "group": self.name, "count": count}

    def in_java(self, count: int, **settings: object) -> Deliveries:
        return sorted(map(tuple, self.java.call("share", **self._request(count), **settings)))

    def in_franz_go(self, count: int) -> Deliveries:
        return sorted(map(tuple, Program(FRANZ_GO).run("share", self._request(count))))

    def in_confluent(self, count: int) -> Deliveries:
        settings = {"bootstrap.servers": self.address, "group.id": self.name}
        deliveries: Deliveries = []
        deadline = time.monotonic() + TIMEOUT_S
        with ShareConsumer(settings | {"share.acknowledgement.mode": "explicit"}) as consumer:
            consumer.subscribe([self.name])
            while len(deliveries) < count and time.monotonic() < deadline:
                for record in consumer.poll(0.1):
                    assert record.error() is None
                    offset, value, nth = record.offset(), record.value(), record.delivery_count()
                    assert offset is not None
                    assert value
                    assert nth
                    deliveries.append((offset, nth))
                    consumer.acknowledge(
                        record, VERDICTS.get(chr(value[nth - 1]), AcknowledgeType.ACCEPT)
                    )
                assert not any(consumer.commit_sync(TIMEOUT_S).values())
        return sorted(deliveries)


MEMBERS: dict[str, Callable[[Queue, int], Deliveries]] = {
    "java": Queue.in_java,
    "confluent": Queue.in_confluent,
    "franz_go": Queue.in_franz_go,
}
