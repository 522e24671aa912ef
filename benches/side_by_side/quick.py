"""This build against another commit's, on the main workloads. One loadgen drives both."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.errors import Failure
from harness.paths import ROOT, TARGET
from harness.process.command import map_str
from side_by_side import machine
from side_by_side.bench import Bench, note
from side_by_side.comparison import METRICS, Run
from side_by_side.options import commit_of
from side_by_side.report import Measurement
from side_by_side.workloads import (
    BULK,
    FAN_OUT,
    LATENCY,
    MANY_PARTITIONS,
    RATES,
    SMALL_BATCHES,
    Workload,
)

BUILDS = TARGET / "bench/builds"
REPEATS = 3
TIMES = ("--warmup", "1s", "--duration", "2500ms")
SETTLE_S = 0.5
# Smaller differences are mostly noise in runs this short.
TOLERANCE = 0.15


@dataclass(frozen=True)
class Case:
    workload: Workload
    metrics: tuple[str, ...]
    shards: int = 1

    def __str__(self) -> str:
        return self.workload.name + (f" on {self.shards} shards" if self.shards > 1 else "")


CASES = (
    Case(SMALL_BATCHES, ("records/s", "CPU-s/million")),
    Case(SMALL_BATCHES, ("records/s", "CPU-s/million"), shards=8),
    Case(MANY_PARTITIONS, ("records/s", "CPU-s/million")),
    Case(BULK, ("MB/s", "CPU-s/GB")),
    Case(LATENCY, ("p50 µs", "p99 µs")),
    Case(FAN_OUT, ("CPU-s/GB",)),
)


def run(command: Sequence[object], cwd: Path, **env: str) -> None:
    words = map_str(command)
    done = subprocess.run(words, cwd=cwd, env=os.environ | env, check=False)
    if done.returncode:
        raise Failure(f"`{' '.join(words)}` ended with status {done.returncode}")


def binary_of(bench: Bench, revision: str) -> Path:
    """Builds each commit once."""
    if Path(revision).is_file():
        return Path(revision).absolute()
    commit = commit_of(revision)
    binary = BUILDS / f"ringmill-{commit}"
    if not binary.exists():
        note(f"  building {commit}")
        with bench.directory() as source:
            run(("git", "clone", "--quiet", "--no-checkout", ROOT, source), ROOT)
            run(("git", "checkout", "--quiet", "--detach", commit), source)
            build = ("cargo", "build", "--release", "--locked", "--package", "ringmill")
            run(build, source, CARGO_TARGET_DIR=str(BUILDS))
        shutil.move(BUILDS / "release/ringmill", binary)
    return binary


def measure(bench: Bench, binary: Path, case: Case) -> Run:
    flags = ("--shards", case.shards, "--cpus", bench.options.broker_cpu, "--memory", "1GiB")
    bench.settle(SETTLE_S)
    with bench.ringmill(*flags, binary=binary) as broker:
        broker.start()
        kernel = machine.KernelCpuTimer()
        load = (*TIMES, "--broker-pid", broker.pid, "--keep-topic")
        return Run(bench.loadgen(broker, case.workload, *load), kernel.stop())


def against_commit(bench: Bench) -> Iterator[Measurement]:
    revision = bench.options.against
    binaries = (bench.options.ringmill, binary_of(bench, revision))
    for case in CASES:
        note(f"  {case}")
        runs: tuple[list[Run], list[Run]] = ([], [])
        for repeat in range(REPEATS):
            # Neither always goes first.
            for side in (repeat % 2, 1 - repeat % 2):
                runs[side].append(measure(bench, binaries[side], case))
        for metric in case.metrics:
            ours, theirs = (list(map(METRICS[metric], side)) for side in runs)
            is_rate = metric.endswith(RATES)
            yield Measurement(
                *(f"{case}, {metric}", ours, f"{revision}:", theirs),
                at_least=1 - TOLERANCE if is_rate else None,
                at_most=None if is_rate else 1 + TOLERANCE,
            )
