"""Runs brokers, loadgen and fio inside one scratch directory, within a limit on disk use."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from harness.brokers.cluster import Cluster
from harness.brokers.kafka import Kafka
from harness.brokers.ringmill import Ringmill
from harness.errors import Failure
from harness.process.command import map_str, read_tail
from harness.process.loadgen import read_result
from harness.process.server import Server
from harness.wait import wait_for
from side_by_side.machine import fill_cache_command, hold_memory, settle
from side_by_side.options import Options
from side_by_side.workloads import Workload

GB = 10**9
SPARE_DISK_BYTES = 2 * GB


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


class Bench:
    def __init__(self, options: Options, scratch: Path) -> None:
        self.options = options
        # Reasons to doubt a measurement: loadgen was the limit, or the broker refused some load.
        self.warnings: set[str] = set()
        self.all_cpus = os.sched_getaffinity(0)
        self.kafka_is_warm = False
        self.fio: list[float] = []
        self._kafka: Kafka | None = None
        self._holds_memory = False
        self._load_cpus = str(options.load_cpu)
        self._shared = ExitStack()
        self._scratch = scratch
        self._tool_log = scratch / "tool.log"
        free = shutil.disk_usage(scratch).free
        self._disk_bytes_max = min(options.disk_gb * GB, free - SPARE_DISK_BYTES)
        self._free_bytes_min = free - self._disk_bytes_max

    def shared(self, start: Callable[["Bench"], AbstractContextManager[Kafka]]) -> Kafka:
        """One Kafka serves the workloads, so that each gains from the warm-up of those before."""
        if self._kafka is None:
            self._kafka = self._shared.enter_context(start(self))
        return self._kafka

    def hold_spare_memory(self) -> None:
        if not self._holds_memory:
            self._shared.enter_context(hold_memory(round(self.options.free_gb * GB)))
            self._holds_memory = True

    def release_shared(self) -> None:
        self._shared.close()
        self._kafka, self.kafka_is_warm, self._holds_memory = None, False, False

    @contextmanager
    def directory(self) -> Iterator[Path]:
        with TemporaryDirectory(dir=self._scratch) as name:
            yield Path(name)

    @contextmanager
    def ringmill(self, *flags: object, binary: Path | None = None) -> Iterator[Ringmill]:
        """A `synced` broker on an empty directory, not yet started."""
        flags = ("--set", "durability=synced", *flags)
        binary = binary or self.options.ringmill
        with self.directory() as path, Ringmill(binary, path, flags) as broker:
            yield broker

    def one_core(self) -> tuple[object, ...]:
        return ("--shards", 1, "--cpus", self.options.broker_cpu)

    def settle(self, seconds: float | None = None) -> None:
        if not settle(self._scratch / "probe", seconds or self.options.settle):
            self.warnings.add("the disk still stalled when a run began")

    @contextmanager
    def cache_filled(self, workload: Workload) -> Iterator[str]:
        """For Kafka: leaves no memory free, as on a server that has been up a while.

        A virtual machine may hand free memory to its host, and the next use of each page is then
        slow. Gives the shell command that fills the cache again.
        """
        holes = self._scratch / "holes"
        command = fill_cache_command(holes) if workload.uses_much_cache else "true"
        self.output_of("filling the page cache", ["sh", "-c", command])
        yield command
        holes.unlink(missing_ok=True)

    @contextmanager
    def loading_on(self, cpus: Sequence[int]) -> Iterator[None]:
        usual, self._load_cpus = self._load_cpus, ",".join(map(str, cpus))
        try:
            yield
        finally:
            self._load_cpus = usual

    def _load_command(
        self, broker: Server | Cluster, workload: Workload, flags: Sequence[object]
    ) -> list[object]:
        # A cluster leaves no CPU to spare for it.
        pin = () if isinstance(broker, Cluster) else ("taskset", "--cpu-list", self._load_cpus)
        return [
            *(*pin, self.options.loadgen, "run"),
            *("-b", broker.address, "--workload", workload.name, *flags),
        ]

    @contextmanager
    def loading(
        self, broker: Server, workload: Workload, *flags: object
    ) -> Iterator[subprocess.Popen[bytes]]:
        """Load in the background."""
        with self._spawn(self._load_command(broker, workload, flags)) as loadgen:
            yield loadgen

    def loadgen(
        self, broker: Server | Cluster, workload: Workload, *flags: object, out: Path | None = None
    ) -> dict[str, Any]:
        """Runs to its end, and returns result.json. Warnings count only for a run that is kept."""
        path = out or self._scratch / "loadgen"
        try:
            self.output_of("loadgen", self._load_command(broker, workload, (*flags, "--out", path)))
        except Failure as failure:
            raise Failure(f"{failure}\nThe broker's log:\n{broker.log_tail()}") from None
        result = read_result(path)
        if out:
            where = f"{workload.name} on {result['label']}"
            self.warnings.update(f"{where}: {warning}" for warning in result["warnings"])
        return result

    def write_page(self, dirs: Sequence[Path], page: Path) -> None:
        self.output_of("loadgen", [self.options.loadgen, "compare", *dirs, "--html", page])

    def output_of(self, name: str, command: Sequence[object]) -> str:
        with self._spawn(command) as tool:
            self.finish(name, tool)
        return self._tool_log.read_text(errors="replace")

    def wait_until_gone(self, directory: Path, pattern: str) -> None:
        wait_for("the topic's files to go", lambda: not any(directory.glob(pattern)), seconds=120)

    def fio_mb_per_s(self, size_bytes: int) -> float:
        size = f"--size={max(1, size_bytes >> 20)}M"
        report = self._fio("--bs=1M", "--ioengine=io_uring", "--iodepth=8", size, "--end_fsync=1")
        return float(report["bw_bytes"]) / 1e6

    def bare_sync_us(self) -> dict[str, float]:
        """Of 4 KiB synced writes, one after another, to space that has been written before."""
        flags = ("--bs=4k", "--size=8M", "--overwrite=1", "--sync=dsync")
        report = self._fio(*flags, "--time_based", "--runtime=2")
        nanoseconds = report["clat_ns"]["percentile"]
        return {f"p{rank} µs": nanoseconds[f"{rank}.000000"] / 1000 for rank in (50, 99)}

    def _fio(self, *flags: str) -> dict[str, Any]:
        self.settle()
        with self.directory() as path:
            command = [
                *("taskset", "--cpu-list", self.options.broker_cpu, "fio", "--name=new-file"),
                *("--rw=write", "--direct=1", *flags, "--output-format=json", "--output=fio.json"),
            ]
            with self._spawn(command, path) as fio:
                self.finish("fio", fio)
            report = json.loads((path / "fio.json").read_text())
        return dict(report["jobs"][0]["write"])

    def keep_running(self, name: str, tool: subprocess.Popen[bytes], seconds: float) -> None:
        """Waits while a tool works, and fails if it stops."""
        for _ in range(max(1, round(seconds / 0.1))):
            if self._has_ended(tool, 0.1):
                raise self._failure(name, tool)

    @contextmanager
    def running(self, name: str, command: Sequence[object], ready: str) -> Iterator[None]:
        """Starts a tool, waits until it prints `ready`, and fails if it stops before the block."""
        with self._spawn(command) as tool:

            def is_ready() -> bool:
                self.keep_running(name, tool, 0)
                return ready in self._tool_log.read_text(errors="replace")

            wait_for(f"{name} to print {ready!r}", is_ready, seconds=120)
            yield
            self.keep_running(name, tool, 0)

    @contextmanager
    def _spawn(
        self, command: Sequence[object], cwd: Path | None = None
    ) -> Iterator[subprocess.Popen[bytes]]:
        with (
            self._tool_log.open("wb") as log,
            subprocess.Popen(map_str(command), cwd=cwd, stdout=log, stderr=log) as tool,
        ):
            try:
                yield tool
            finally:
                tool.kill()

    def finish(self, name: str, tool: subprocess.Popen[bytes]) -> None:
        while not self._has_ended(tool, 0.5):
            pass
        if tool.returncode:
            raise self._failure(name, tool)

    def _has_ended(self, tool: subprocess.Popen[bytes], seconds: float) -> bool:
        if shutil.disk_usage(self._scratch).free < self._free_bytes_min:
            raise Failure(
                f"the run needs more than {max(0, self._disk_bytes_max) / GB:.1f} GB of disk; "
                "lower --duration or --stored-gb, or free some space and raise --disk-gb"
            )
        with suppress(subprocess.TimeoutExpired):
            tool.wait(seconds)
        return tool.returncode is not None

    def _failure(self, name: str, tool: subprocess.Popen[bytes]) -> Failure:
        return Failure(f"{name} ended with status {tool.returncode}:\n{read_tail(self._tool_log)}")
