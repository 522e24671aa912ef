"""A server run as a child process."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self, TypeVar

T = TypeVar("T")

LOG_TAIL_CHARS = 4000


class Failure(Exception):
    """A process did not do what it should. The message says all that is known."""


def wait_for(
    what: str, probe: Callable[[], T | None], seconds: float = 30, interval: float = 0.01
) -> T:
    """Returns the first true result of `probe`."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise Failure(f"waited {seconds:g} s for {what}")
        time.sleep(interval)
    return result


class Server:
    """Keeps its data and its output in `directory`. Leaving a `with` block kills it."""

    address: str

    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.data_dir = directory / "data"
        self.log_path = directory / "output.log"
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def pid(self) -> int:
        return self._running().pid

    def log_tail(self) -> str:
        return self.log_path.read_text(errors="replace")[-LOG_TAIL_CHARS:]

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def stop(self) -> None:
        """Stops it with SIGTERM, and insists on status 0."""
        process = self._running()
        process.send_signal(signal.SIGTERM)
        if status := process.wait(timeout=60):
            raise Failure(f"the stop ended with status {status}:\n{self.log_tail()}")
        self._process = None

    def _spawn(self, command: Sequence[object], ready: str, seconds: float) -> re.Match[str]:
        """Starts `command` and waits for output that matches `ready`."""
        # The caller's own broker settings must not reach this one.
        env = {k: v for k, v in os.environ.items() if not k.startswith("RINGMILL_")}
        with self.log_path.open("ab") as log:
            start = log.tell()
            self._process = subprocess.Popen(
                list(map(str, command)), env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

        def find_ready() -> re.Match[str] | None:
            self._running()
            return re.search(ready, self.log_path.read_bytes()[start:].decode(errors="replace"))

        # The benchmarks time this wait, so its step is a small share of the limit.
        return wait_for(f"{ready!r} in {self.log_path}", find_ready, seconds, seconds / 30_000)

    def _running(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            raise Failure("the server is not running")
        if (status := self._process.poll()) is not None:
            raise Failure(f"the server exited with status {status}:\n{self.log_tail()}")
        return self._process
