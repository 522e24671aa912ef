"""The loads, as loadgen's flags. Each sends as fast as it can, with acks=all."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    name: str
    partitions: int
    producers: int
    record_bytes: int
    batch_bytes: int
    batches_per_request: int = 1
    consumers: int = 0

    def flags(self) -> list[object]:
        return [
            *("--partitions", self.partitions, "--replicas", 1),
            *("--producers", self.producers, "--consumers", self.consumers),
            *("--record-size", self.record_bytes, "--batch-size", self.batch_bytes),
            *("--batches-per-request", self.batches_per_request),
            *("--in-flight", 5, "--acks", "all", "--rate", "max"),
        ]


BULK = Workload("bulk", partitions=8, producers=4, record_bytes=1024, batch_bytes=250 * 1024)

SMALL_BATCHES = Workload(
    "small-batches", partitions=8, producers=50, record_bytes=100, batch_bytes=100
)

MANY_PARTITIONS = Workload(
    "many-partitions",
    partitions=1000,
    producers=8,
    record_bytes=1024,
    batch_bytes=1024,
    batches_per_request=20,
)
