"""A server run as a child process."""

import os
import re
import shutil
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from harness.errors import Failure
from harness.process.command import map_str, read_tail
from harness.wait import wait_for


class Server:
    """Keeps its data and its output in `directory`. Leaving a `with` block kills it."""

    # Empty until it has started.
    address = ""
    start_s_max = 30.0
    clean_status = 0

    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.data_dir = directory / "data"
        self.log_path = directory / "output.log"
        self._process: subprocess.Popen[bytes] | None = None
        # What it prints when ready, and where in the log its output starts.
        self._ready = ("", 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def pid(self) -> int:
        return self._running().pid

    def log_tail(self) -> str:
        return read_tail(self.log_path) if self.log_path.exists() else ""

    def launch(self) -> None:
        """Starts it without waiting."""
        raise NotImplementedError

    def start(self) -> None:
        self.launch()
        self.wait_until_ready(self.start_s_max)

    def wait_until_ready(self, seconds: float) -> re.Match[str]:
        ready, start = self._ready

        def find_ready() -> re.Match[str] | None:
            self._running()
            with self.log_path.open("rb") as log:
                log.seek(start)
                return re.search(ready, log.read().decode(errors="replace"))

        # The benchmarks time this wait, so its step is a small share of the limit.
        return wait_for(f"{ready!r} in {self.log_path}", find_ready, seconds, seconds / 30_000)

    def check_running(self) -> None:
        self._running()

    def signal(self, number: int) -> None:
        self._running().send_signal(number)

    def kill(self, wait: bool = True) -> None:
        if self._process:
            self._process.kill()
            if wait:
                self._process.wait()
                self._process = None

    def stop(self) -> None:
        """Stops it with SIGTERM, and insists on a clean exit."""
        process = self._running()
        process.send_signal(signal.SIGTERM)
        try:
            status = process.wait(timeout=60)
        except subprocess.TimeoutExpired:
            raise Failure(f"it did not stop within 60 s:\n{self.log_tail()}") from None
        if status != self.clean_status:
            raise Failure(f"the stop ended with status {status}:\n{self.log_tail()}")
        self._process = None

    def wipe(self) -> None:
        if self.data_dir.exists():
            shutil.rmtree(self.data_dir)

    def _launch(self, command: Sequence[object], ready: str) -> None:
        """It is ready once its output matches `ready`."""
        # The caller's own broker settings must not reach this one.
        env = {k: v for k, v in os.environ.items() if not k.startswith("RINGMILL_")}
        with self.log_path.open("ab") as log:
            self._ready = ready, log.tell()
            self._process = subprocess.Popen(
                map_str(command), env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def _running(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            raise Failure("the server is not running")
        if (status := self._process.poll()) is not None:
            name = self.log_path.parent.name
            raise Failure(f"the process of {name} exited with status {status}:\n{self.log_tail()}")
        return self._process


class Command(Server):
    """Any command that serves, and prints `ready` when it does."""

    def __init__(self, directory: Path, command: Sequence[object], ready: str) -> None:
        super().__init__(directory)
        self._command, self._ready_pattern = command, ready

    def launch(self) -> None:
        self._launch(self._command, self._ready_pattern)
