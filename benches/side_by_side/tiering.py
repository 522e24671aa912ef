"""What tiered storage costs producers, how fast it reads, and how long a restore takes."""

import json
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.brokers.ringmill import Ringmill, set_flags
from harness.brokers.stores import BUCKET, KEYS, WITH_KEYS, Minio, Store
from harness.process.command import map_str
from harness.wait import wait_for
from side_by_side.bench import Bench
from side_by_side.report import Measurement
from side_by_side.workloads import LATENCY

HISTORY_MB = 500
COLD_CONSUMERS = 10
QUICK = {"remote.upload.interval.ms": 1000, "log.retention.check.interval.ms": 500}
TIERED = ("--topic-config", "remote.storage.enable=true")
RATE = ("--rate", 10_000)


@contextmanager
def s3(bench: Bench) -> Iterator[Store]:
    """It has no machine of its own, but leaves the disk and the broker's core alone."""
    wrapper = ("taskset", "--cpu-list", bench.options.load_cpu, "nice", "-n", 19)
    with TemporaryDirectory(dir="/dev/shm") as name, Minio(Path(name), wrapper) as server:
        server.start()
        yield Store(Path("prefix"), server)


@contextmanager
def tiered(bench: Bench, store: Store) -> Iterator[Ringmill]:
    flags = (*bench.one_core(), *set_flags(store.settings() | QUICK))
    with (
        bench.directory() as path,
        Ringmill(bench.options.ringmill, path, flags, WITH_KEYS) as broker,
    ):
        broker.start()
        yield broker


def write_history(bench: Bench, broker: Ringmill, megabytes: int) -> None:
    shape = (
        "--topic",
        "history",
        "--keep-topic",
        "--partitions",
        1,
        "--consumers",
        0,
        "--record-size",
        10_000,
    )
    load = ("--rate", 10_000, "--warmup", 0, "--duration", f"{megabytes * 10}ms", "--linger", "5ms")
    bench.loadgen(broker, LATENCY, *shape, *load, *TIERED, "--topic-config", "local.retention.ms=0")
    wait_for("the disk's copy to go", lambda: sum(broker.metric("ringmill_log_bytes")) == 0, 120)


def consume(bench: Bench, broker: Ringmill, *flags: object) -> list[str]:
    pin = ("taskset", "--cpu-list", bench.options.load_cpu, "nice", "-n", 19)
    return map_str(
        [*pin, "kcat", "-b", broker.address, "-C", "-q", "-t", "history", "-f", "", *flags]
    )


def p99(bench: Bench, broker: Ringmill, *flags: object) -> float:
    result = bench.loadgen(
        broker, LATENCY, *RATE, "--duration", f"{bench.options.duration}s", *flags
    )
    return float(result["produce_latency_us"]["p99"])


def plain_client_mb_per_s(bench: Bench, store: Store) -> float:
    """curl fetches the same objects whole, eight at a time."""
    login = (
        "--aws-sigv4",
        "aws:amz:us-east-1:s3",
        "--user",
        f"{KEYS['AWS_ACCESS_KEY_ID']}:{KEYS['AWS_SECRET_ACCESS_KEY']}",
    )
    urls = [f"{store.endpoint}/{BUCKET}/prefix/objects/{it}" for it in store.objects()]
    flags = (
        "--silent",
        "--fail",
        "--noproxy",
        "*",
        "--parallel",
        "--parallel-max",
        8,
        "--write-out",
        "%{size_download}\n",
    )
    began = time.monotonic()
    sizes = bench.output_of(
        "curl", ["curl", *login, *flags, *(part for it in urls for part in ("-o", "/dev/null", it))]
    )
    return sum(map(int, re.findall(r"(?m)^\d+$", sizes))) / 1e6 / (time.monotonic() - began)


def restore_ms(bench: Bench, store: Store) -> float:
    """Until the new cluster has served its oldest record."""
    with (
        bench.directory() as path,
        Ringmill(bench.options.ringmill, path, bench.one_core(), WITH_KEYS) as broker,
    ):
        began = time.monotonic()
        restore = (
            "cluster",
            "restore",
            *store.restore_flags(),
            "--data-dir",
            broker.data_dir,
            "--yes",
            "--json",
        )
        assert (
            json.loads(bench.output_of("restore", [*WITH_KEYS, bench.options.ringmill, *restore]))[
                "topics"
            ][0]["offsets"]
            > 0
        )
        broker.start()
        bench.output_of("kcat", consume(bench, broker, "-o", "beginning", "-c", 1))
        return (time.monotonic() - began) * 1000


def measure(bench: Bench) -> Iterator[Measurement]:
    names = ("plain", "uploading", "cold", "read", "curl", "written", "fetched", "small", "large")
    found: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(bench.options.repeats):
        with s3(bench) as store, tiered(bench, store) as broker:
            write_history(bench, broker, HISTORY_MB // 10)
            wait_for(
                "a restore point",
                lambda: broker.metric("ringmill_restore_point_age_seconds") == [0],
            )
            found["small"].append(restore_ms(bench, store))
        with s3(bench) as store, tiered(bench, store) as broker:
            write_history(bench, broker, HISTORY_MB)
            gigabytes = broker.metric("ringmill_remote_bytes")[0] / 1e9
            found["written"].append(
                before := sum(broker.metric("ringmill_remote_requests_total")) / gigabytes
            )
            found["curl"].append(plain_client_mb_per_s(bench, store))
            began = time.monotonic()
            bench.output_of(
                "kcat",
                consume(bench, broker, "-o", "beginning", "-e", "-X", "fetch.wait.max.ms=10"),
            )
            found["read"].append(gigabytes * 1000 / (time.monotonic() - began))
            found["fetched"].append(
                sum(broker.metric("ringmill_remote_requests_total")) / gigabytes - before
            )
            found["large"].append(restore_ms(bench, store))
            bench.settle()
            found["plain"].append(p99(bench, broker))
            found["uploading"].append(p99(bench, broker, *TIERED))
            with ExitStack() as consumers:
                for number in range(COLD_CONSUMERS):
                    process = consumers.enter_context(
                        subprocess.Popen(consume(bench, broker, "-o", number * HISTORY_MB * 5))
                    )
                    consumers.callback(process.kill)
                found["cold"].append(p99(bench, broker))
    yield Measurement(
        "p99 µs while uploading", found["uploading"], "not tiered", found["plain"], at_most=1.2
    )
    yield Measurement(
        f"p99 µs while {COLD_CONSUMERS} consumers read the store",
        found["cold"],
        "none",
        found["plain"],
        at_most=1.5,
    )
    yield Measurement(
        "one consumer reads the store, MB/s", found["read"], "curl", found["curl"], at_least=0.8
    )
    yield Measurement(
        f"ms to restore {HISTORY_MB} MB and read its first record",
        found["large"],
        "a tenth of it",
        found["small"],
        at_most=1.5,
    )
    yield Measurement("requests for each GB uploaded", found["written"])
    yield Measurement("requests for each GB read", found["fetched"])
