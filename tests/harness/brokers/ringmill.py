"""`ringmill serve`, by default on ports of its own choosing."""

import http.client
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

from harness.errors import Failure
from harness.process.server import Server


def set_flags(settings: Mapping[str, object]) -> list[str]:
    return [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]


class Ringmill(Server):
    def __init__(
        self,
        binary: Path,
        directory: Path,
        flags: Sequence[object],
        wrapper: Sequence[object] = (),
        listen: tuple[str, str] = ("127.0.0.1:0", "127.0.0.1:0"),
    ) -> None:
        """`wrapper` is a command that becomes the broker and so keeps its process id."""
        super().__init__(directory)
        self.binary = binary
        self._wrapper = wrapper
        self._arguments = [
            *("serve", "--data-dir", self.data_dir),
            *("--listen", listen[0], "--http", listen[1], *flags),
        ]

    def launch(self) -> None:
        command = [*self._wrapper, self.binary, *self._arguments]
        self._launch(command, r"ready kafka=(\S+) http=(\S+)\s")

    def wait_until_ready(self, seconds: float) -> re.Match[str]:
        ready = super().wait_until_ready(seconds)
        self.address, self.http_address = ready.groups()
        return ready

    def _get(self, path: str) -> tuple[int, str]:
        with closing(http.client.HTTPConnection(self.http_address, timeout=30)) as connection:
            connection.request("GET", path)
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

    def is_replicated(self) -> bool:
        return self._get("/health/replicated")[0] == 200

    def metadata_version(self) -> int:
        """A release that does not tell has the first."""
        return int(json.loads(self._get("/nodes")[1]).get("metadata_version", 1))

    def metric(self, name: str) -> list[float]:
        """The value of each series of one metric."""
        status, text = self._get("/metrics")
        if status != 200:
            raise Failure(f"/metrics answered {status}: {text}")
        return [float(value) for value in re.findall(rf"(?m)^{name}(?:{{.*}})? (\S+)$", text)]
