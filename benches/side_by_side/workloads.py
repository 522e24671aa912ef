"""loadgen's built-in workloads, and what is reported of each."""

from dataclasses import dataclass

# The ends of the names of figures where more is better.
RATES = ("records/s", "transactions/s", "MB/s")


@dataclass(frozen=True)
class Workload:
    name: str
    record_bytes: int
    # Keys of `versus.METRICS`. The first is the one that the workload is about.
    metrics: tuple[str, ...]
    # What ringmill with syncing must reach, as a multiple of Kafka's rate without.
    rate_ratio_min: float | None = None


BULK = Workload("bulk", 1024, ("MB/s", "CPU-s/GB", "resident MB"))
SMALL_BATCHES = Workload("small-batches", 100, ("records/s", "p99 µs", "CPU-s/million"), 2)
MANY_PARTITIONS = Workload("many-partitions", 1024, ("records/s", "p99 µs", "CPU-s/million"), 2)
LATENCY = Workload("latency", 1024, ("p99 µs", "p50 µs", "end-to-end p99 µs"))
TRANSACTIONS = Workload(
    "transactions", 100, ("transactions/s", "commit p50 µs", "commit p99 µs", "CPU-s/million")
)

ALL = (
    BULK,
    SMALL_BATCHES,
    MANY_PARTITIONS,
    LATENCY,
    Workload("fan-out", 1024, ("CPU-s/GB", "end-to-end p99 µs")),
    Workload("backlog", 1024, ("backlog MB/s", "p99 µs")),
    Workload("retention", 1024, ("p99.9 µs", "p50 µs")),
    TRANSACTIONS,
)
