"""What one broker says of its cluster. Client libraries hide the leader epochs, and who said it."""

import io
import socket
import struct
from dataclasses import dataclass

METADATA, VERSION = 3, 7
# No client id, all topics, and none to be created.
REQUEST = struct.pack(">hhihi?", METADATA, VERSION, 0, -1, -1, False)


@dataclass(frozen=True)
class Partition:
    leader: int
    epoch: int
    replicas: list[int]
    in_sync: set[int]


@dataclass(frozen=True)
class View:
    brokers: set[int]
    # Kafka names any broker.
    controller: int
    partitions: dict[tuple[str, int], Partition]


class Reply(io.BytesIO):
    def int16(self) -> int:
        return int.from_bytes(self.read(2), signed=True)

    def int32(self) -> int:
        return int.from_bytes(self.read(4), signed=True)

    def string(self) -> str:
        return self.read(max(0, self.int16())).decode()

    def ids(self) -> list[int]:
        return [self.int32() for _ in range(self.int32())]

    def broker(self) -> int:
        node, _host, _port, _rack = self.int32(), self.string(), self.int32(), self.string()
        return node

    def view(self) -> View:
        _correlation, _throttle = self.int32(), self.int32()
        brokers = {self.broker() for _ in range(self.int32())}
        _cluster, controller = self.string(), self.int32()
        partitions = {}
        for _ in range(self.int32()):
            _error, topic, _is_internal = self.int16(), self.string(), self.read(1)
            for _ in range(self.int32()):
                _error, index, leader, epoch = (
                    self.int16(),
                    self.int32(),
                    self.int32(),
                    self.int32(),
                )
                replicas, in_sync, _offline = self.ids(), self.ids(), self.ids()
                partitions[topic, index] = Partition(leader, epoch, replicas, set(in_sync))
        return View(brokers, controller, partitions)


def view_from(address: str, seconds: float = 5) -> View | None:
    """`None` if the broker does not answer."""
    host, port = address.rsplit(":", 1)
    try:
        with socket.create_connection((host, int(port)), seconds) as link:
            link.sendall(len(REQUEST).to_bytes(4) + REQUEST)
            with link.makefile("rb") as stream:
                size = int.from_bytes(stream.read(4))
                frame = stream.read(size)
    except OSError:
        return None
    return Reply(frame).view() if 0 < size == len(frame) else None
