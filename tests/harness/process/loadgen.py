"""loadgen in the background, writing to a cluster while something is done to it."""

import json
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.errors import Failure
from harness.process.server import Server

# loadgen lists no shorter pause.
PAUSE_FLOOR_S = 0.1
# With keys, every partition is wanted all the time, so none can pause unseen.
KEYED_LOAD = ("--partitions", 6, "--producers", 2, "--keys", "uniform", "--linger", "5ms")


class Loadgen(Server):
    """Idempotent, at acks=all on three replicas. It runs until `finish`, or for `seconds_max`."""

    def __init__(
        self, binary: Path, directory: Path, address: str, seconds_max: int, flags: Sequence[object]
    ) -> None:
        super().__init__(directory)
        self._directory = directory
        self._command = [
            *(binary, "run", "-b", address, "--out", directory, "--timeout", "90s"),
            *("--replicas", 3, "--acks", "all", "--idempotence", "--record-size", 200),
            *("--warmup", 0, "--duration", f"{seconds_max}s"),
            *("--before-load", "echo the load begins", *flags),
        ]

    def launch(self) -> None:
        self._launch(self._command, "the load begins")

    def finish(self) -> dict[str, Any]:
        """Ends the load, waits for the check, and returns result.json whatever it found."""
        self.signal(signal.SIGUSR1)
        try:
            status = self._running().wait(timeout=600)
        except subprocess.TimeoutExpired:
            raise Failure(f"loadgen did not finish:\n{self.log_tail()}") from None
        if not (self._directory / "result.json").exists():
            raise Failure(f"loadgen ended with status {status}:\n{self.log_tail()}")
        return read_result(self._directory)


def read_result(directory: Path) -> dict[str, Any]:
    result: dict[str, Any] = json.loads((directory / "result.json").read_text())
    return result


def record_errors(result: dict[str, Any]) -> dict[str, int]:
    return {name: result[name] for name in ("lost", "duplicated", "reordered", "corrupted")}


def longest_pause_s(result: dict[str, Any], start: float, end: float) -> float:
    """Of those that overlap two Unix times, and at least `PAUSE_FLOOR_S`."""
    pauses = [(it["began_unix_ms"] / 1000, it["ms"] / 1000) for it in result["pauses"]]
    lengths = [length for began, length in pauses if began < end and began + length > start]
    return float(max(lengths, default=PAUSE_FLOOR_S))
