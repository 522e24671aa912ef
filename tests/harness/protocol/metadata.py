"""What one broker says of its cluster. Client libraries hide the leader epochs, and who said it."""

import io
import struct
from dataclasses import dataclass

from harness.net.sockets import connect
from harness.protocol.wire import METADATA, encode_request

# All topics, and none to be created.
REQUEST = encode_request(METADATA, 7, struct.pack(">i?", -1, False))


@dataclass(frozen=True)
class PartitionMetadata:
    leader: int
    leader_epoch: int
    replicas: list[int]
    isr: set[int]


@dataclass(frozen=True)
class ClusterMetadata:
    brokers: set[int]
    # Kafka names any broker.
    controller: int
    partitions: dict[tuple[str, int], PartitionMetadata]


def has_leader(partition: PartitionMetadata) -> bool:
    return partition.leader >= 0


def is_in_sync(partition: PartitionMetadata) -> bool:
    return has_leader(partition) and partition.isr == set(partition.replicas)


def is_balanced(partition: PartitionMetadata) -> bool:
    return is_in_sync(partition) and partition.leader == partition.replicas[0]


class MetadataResponse(io.BytesIO):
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

    def decode(self) -> ClusterMetadata:
        _correlation, _throttle = self.int32(), self.int32()
        brokers = {self.broker() for _ in range(self.int32())}
        _cluster, controller = self.string(), self.int32()
        partitions = {}
        for _ in range(self.int32()):
            _error, topic, _is_internal = self.int16(), self.string(), self.read(1)
            for _ in range(self.int32()):
                _error, index = self.int16(), self.int32()
                leader, epoch = self.int32(), self.int32()
                replicas, isr, _offline = self.ids(), self.ids(), self.ids()
                partitions[topic, index] = PartitionMetadata(leader, epoch, replicas, set(isr))
        return ClusterMetadata(brokers, controller, partitions)


def fetch_metadata(address: str, seconds: float = 5) -> ClusterMetadata | None:
    """`None` if the broker does not answer."""
    try:
        with connect(address, seconds) as connection:
            connection.sendall(REQUEST)
            with connection.makefile("rb") as stream:
                size = int.from_bytes(stream.read(4))
                frame = stream.read(size)
    except OSError:
        return None
    return MetadataResponse(frame).decode() if 0 < size == len(frame) else None
