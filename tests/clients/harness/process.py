"""A server run as a child process."""

import os
import re
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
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


def free_ports(count: int, host: str = "127.0.0.1") -> list[int]:
    with ExitStack() as held:
        listeners = [held.enter_context(socket.create_server((host, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


class Server:
    """Keeps its data and its output in `directory`. Leaving a `with` block kills it."""

    address: str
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
        if not self.log_path.exists():
            return ""
        return self.log_path.read_text(errors="replace")[-LOG_TAIL_CHARS:]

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
                list(map(str, command)), env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def _running(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            raise Failure("the server is not running")
        if (status := self._process.poll()) is not None:
            name = self.log_path.parent.name
            raise Failure(f"the process of {name} exited with status {status}:\n{self.log_tail()}")
        return self._process
