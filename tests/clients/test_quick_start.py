"""Runs the commands of the README and the quick start as they are written."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness.net.namespace import private_network
from harness.paths import ROOT, broker_binary
from harness.process.server import Command
from harness.wait import TIMEOUT_S

README = (ROOT / "README.md").read_text()
BINARIES = broker_binary().parent
SERVERS = ("ringmill serve", "ringmill cluster local")


class Terminal:
    """A command that serves keeps running until the next such one."""

    def __init__(self, directory: Path, inside: list[str]) -> None:
        self._directory = directory
        self._shell = [*inside, f"PATH={BINARIES}:{os.environ['PATH']}", "bash", "-o", "pipefail"]
        self._server: Command | None = None

    def run(self, command: str, expected: str = "…") -> None:
        pattern = "(?s)" + ".*".join(map(re.escape, expected.strip().split("…")))
        if command in SERVERS:
            self.stop_server()
            self._server = Command(self._directory, [*self._shell, "-c", command], pattern)
            self._server.start()
            return
        ended = subprocess.run(
            [*self._shell, "-c", command],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=TIMEOUT_S,
        )
        assert ended.returncode == 0, ended
        assert re.fullmatch(pattern, ended.stdout.strip()), ended

    def stop_server(self) -> None:
        server, self._server = self._server, None
        if server:
            with server:
                server.stop()


@pytest.fixture
def terminal(tmp_path: Path) -> Iterator[Terminal]:
    with private_network(tmp_path) as inside:
        terminal = Terminal(tmp_path, inside)
        yield terminal
        terminal.stop_server()


def test_the_quick_start(terminal: Terminal) -> None:
    blocks = re.findall(r"(?s)```(\w+)\n(.*?)```", (ROOT / "docs/quick-start.md").read_text())
    assert {language for language, _ in blocks} == {"console"}
    for _, block in blocks:
        for step in re.split(r"(?m)^\$ ", block)[1:]:
            terminal.run(*step.split("\n", 1))


def test_the_readme(terminal: Terminal, tmp_path: Path) -> None:
    shutil.copy(ROOT / "Cargo.lock", tmp_path)
    lines = "".join(re.findall(r"(?s)```sh\n(.*?)```", README)).splitlines()
    commands = [line.split(" #")[0].strip() for line in lines]
    commands += re.findall(r"`(cargo run .*?)`", README)
    assert len(commands) > 3
    for command in commands:
        if command.startswith("cargo test"):
            assert f"\nstep {command}\n" in (ROOT / ".ci/run").read_text()
        else:
            # The binary is already built.
            command = command.replace("cargo run --release --", "ringmill")
            terminal.run(command, "ready" if command in SERVERS else "…")


def test_the_readmes_benchmarks(tmp_path: Path) -> None:
    command = [
        *(sys.executable, "-m", "side_by_side", "footprint"),
        *("--repeats=1", "--settle=0.1", "--duration=0.1"),
        *(f"--{name}={BINARIES / name}" for name in ("ringmill", "loadgen")),
        *(f"--dir={tmp_path}", f"--json={tmp_path / 'results.json'}"),
    ]
    assert "| ready" in subprocess.check_output(command, text=True, cwd=ROOT / "benches")
