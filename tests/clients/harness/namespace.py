"""A network and a hosts file of the test's own, where the manual's fixed ports are free."""

import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from harness.process import Failure, Server


@contextmanager
def private_network(directory: Path, hosts: str = "") -> Iterator[list[str]]:
    """Yields a wrapper that becomes its command, inside the network and in `directory`."""
    hosts_file = directory / "hosts"
    hosts_file.write_text(f"127.0.0.1 localhost\n{hosts}")
    script = 'ip link set lo up && mount --bind "$0" /etc/hosts && echo up && exec cat'
    command = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-c", script, hosts_file]
    with subprocess.Popen(
        map_str(command), stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        if not (holder.stdout and holder.stdout.readline()):
            raise Failure("cannot make a network namespace")
        yield [
            *("nsenter", "--target", str(holder.pid), "--user", "--net", "--mount"),
            *("--preserve-credentials", "env", "--chdir", os.fspath(directory)),
        ]


def map_str(words: Sequence[object]) -> list[str]:
    return list(map(str, words))


class Command(Server):
    """Any command that serves, and prints `ready` when it does."""

    def __init__(self, directory: Path, command: Sequence[object], ready: str) -> None:
        super().__init__(directory)
        self._command, self._ready_pattern = command, ready

    def launch(self) -> None:
        self._launch(self._command, self._ready_pattern)
