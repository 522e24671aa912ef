"""loadgen's built-in workloads, what is reported of each, and the targets."""

from dataclasses import dataclass

# The ends of the names of measurements where more is better.
RATES = ("records/s", "transactions/s", "MB/s")

SYNCED, WRITTEN = "ringmill synced", "ringmill written"
KAFKA, KAFKA_SYNCED = "Kafka", "Kafka flush.messages=1"
# Controls: the disk by itself, and `retention` with nothing deleted.
FIO, UNDELETED = "fio", "ringmill without deletion"


@dataclass(frozen=True)
class Target:
    """For ringmill with syncing: the least multiple of a rate, or the most of anything else."""

    metric: str
    ratio: float
    against: str = KAFKA
    # Takes the time of a bare sync off ringmill's, as no broker that syncs can avoid that.
    less_bare_sync: bool = False


@dataclass(frozen=True)
class Workload:
    name: str
    record_bytes: int
    # Keys of `comparison.METRICS`. The first is the one that the workload is about.
    metrics: tuple[str, ...]
    targets: tuple[Target, ...] = ()
    is_paced: bool = False
    uses_much_cache: bool = False


BULK = Workload(
    "bulk",
    1024,
    ("MB/s", "CPU-s/GB", "resident MB"),
    (Target("MB/s", 1.5), Target("MB/s", 0.9, FIO), Target("CPU-s/GB", 0.33)),
    uses_much_cache=True,
)
SMALL_BATCHES = Workload(
    "small-batches",
    100,
    ("records/s", "p99 µs", "CPU-s/million"),
    (Target("records/s", 5), Target("records/s", 25, KAFKA_SYNCED)),
)
MANY_PARTITIONS = Workload(
    "many-partitions",
    1024,
    ("records/s", "MB/s", "p99 µs", "CPU-s/million"),
    (Target("records/s", 4), Target("MB/s", 0.45, FIO), Target("records/s", 25, KAFKA_SYNCED)),
    uses_much_cache=True,
)
LATENCY = Workload(
    "latency",
    1024,
    ("p99 µs", "p50 µs", "end-to-end p99 µs"),
    (Target("p50 µs", 0.5, less_bare_sync=True), Target("p99 µs", 0.5, less_bare_sync=True)),
    is_paced=True,
)
FAN_OUT = Workload(
    "fan-out",
    1024,
    ("CPU-s/GB", "end-to-end p99 µs"),
    (Target("CPU-s/GB", 0.25),),
    is_paced=True,
    uses_much_cache=True,
)
BACKLOG = Workload(
    "backlog",
    1024,
    ("backlog MB/s", "p99 µs"),
    (Target("backlog MB/s", 1), Target("p99 µs", 1)),
    is_paced=True,
    uses_much_cache=True,
)
RETENTION = Workload(
    "retention",
    1024,
    ("p99.9 µs", "p50 µs"),
    (Target("p99.9 µs", 1.5, UNDELETED), Target("p99.9 µs", 1)),
    is_paced=True,
)
TRANSACTIONS = Workload(
    "transactions", 100, ("transactions/s", "commit p50 µs", "commit p99 µs", "CPU-s/million")
)

ALL = (BULK, SMALL_BATCHES, MANY_PARTITIONS, LATENCY, FAN_OUT, BACKLOG, RETENTION, TRANSACTIONS)
