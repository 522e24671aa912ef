"""The command line."""

import argparse
import math
import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.cli import BINARY_FLAGS, add_flags, count, path, require_executables
from harness.paths import ROOT, TARGET

DESCRIPTION = """Measures ringmill beside fio and Apache Kafka, and prints each figure with its
target. Build first with `cargo build --release`. The whole run takes about three hours, on a
machine that does nothing else. `quick` compares this build with another commit in under five
minutes, once that commit is built. It has its own fixed durations and repeats."""
QUICK = "quick"


@dataclass(frozen=True)
class Options:
    sections: list[str]
    against: str
    ringmill: Path
    loadgen: Path
    dir: Path
    json: Path
    duration: float
    warmup: float
    kafka_warmup: float
    settle: float
    repeats: int
    soak_minutes: int
    stored_gb: float
    file_gb: float
    disk_gb: float
    free_gb: float
    memory_mib: int
    broker_cpu: int
    load_cpu: int


def positive(text: str) -> float:
    if not 0 < (number := float(text)) < math.inf:
        raise ValueError(text)
    return number


def commit_of(revision: str) -> str:
    """Its full name, or nothing."""
    command = ["git", "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"]
    return subprocess.run(
        command, cwd=ROOT, capture_output=True, text=True, check=False
    ).stdout.strip()


def parse(sections: Sequence[str]) -> Options:
    cpus = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser("benches/run", description=DESCRIPTION)
    names = ", ".join(sections)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"{names} (default: all but {QUICK})"
    )
    add_flags(
        parser,
        *BINARY_FLAGS,
        (
            "--against",
            str,
            "COMMIT|FILE",
            "HEAD",
            f"the commit or broker that {QUICK} compares with",
        ),
        ("--dir", path, "DIR", TARGET / "bench", "a directory on the disk to measure"),
        ("--json", path, "FILE", TARGET / "bench/results.json", "where every sample is saved"),
        ("--duration", positive, "SECONDS", 10, "the length of one measurement"),
        ("--warmup", positive, "SECONDS", 2, "load before a commit rate or a kill"),
        ("--kafka-warmup", positive, "SECONDS", 60, "load on all CPUs for Kafka's JIT, a workload"),
        ("--settle", positive, "SECONDS", 4, "how long the disk must be calm before a run"),
        ("--repeats", count, "N", 5, "measurements behind each median"),
        ("--soak-minutes", count, "N", 30, "the length of the soak section"),
        ("--stored-gb", positive, "GB", 10, "data stored before the kill"),
        ("--file-gb", positive, "GB", 1, "the file that the load-file section produces"),
        ("--disk-gb", positive, "GB", 30, "give up rather than use more disk than this"),
        ("--free-gb", positive, "GB", 5, "memory left free in the workloads; the rest is held"),
        ("--memory-mib", count, "MIB", 256, "the budget that the memory section checks"),
        ("--broker-cpu", int, "CPU", cpus[0], "the CPU each broker is pinned to"),
        ("--load-cpu", int, "CPU", cpus[-1], "the CPU loadgen is pinned to"),
    )
    arguments = parser.parse_args()
    by_default = [name for name in sections if name != QUICK]
    arguments.sections = list(dict.fromkeys(arguments.sections or by_default))
    options = Options(**vars(arguments))

    if unknown := [name for name in options.sections if name not in sections]:
        parser.error(f"no section is called {unknown[0]!r}; choose from {names}")
    if len({options.broker_cpu, options.load_cpu} & set(cpus)) != 2:
        parser.error(f"--broker-cpu and --load-cpu must be two different CPUs out of {cpus}")
    require_executables(parser, (options.ringmill, options.loadgen))
    if QUICK in options.sections and not (
        Path(options.against).is_file() or commit_of(options.against)
    ):
        parser.error(f"--against: {options.against!r} is neither a commit nor a file")
    return options
