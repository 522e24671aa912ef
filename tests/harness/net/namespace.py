"""Network namespaces, in which fixed ports are free."""

import os
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.errors import Failure


@contextmanager
def hold_namespace(*flags: str, setup: str = "true") -> Iterator[int]:
    """Yields the id of a process in a new namespace. It ends with its input, so at our exit too."""
    command = ["unshare", "--net", *flags, "sh", "-c", f"{setup} && echo up && exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not (holder.stdout and holder.stdout.readline()):
            raise Failure("cannot make a network namespace")
        yield holder.pid


@contextmanager
def private_network(directory: Path, hosts: str = "") -> Iterator[list[str]]:
    """Yields a wrapper that becomes its command, inside the network and in `directory`."""
    hosts_file = directory / "hosts"
    hosts_file.write_text(f"127.0.0.1 localhost\n{hosts}")
    setup = f"ip link set lo up && mount --bind {shlex.quote(str(hosts_file))} /etc/hosts"
    with hold_namespace("--map-root-user", "--mount", setup=setup) as pid:
        yield [
            *("nsenter", "--target", str(pid), "--user", "--net", "--mount"),
            *("--preserve-credentials", "env", "--chdir", os.fspath(directory)),
        ]
