"""The files in docs/deploy, as far as they can be run without Docker, and wildcard listeners."""

import json
import re
import shlex
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from harness.net.namespace import private_network
from harness.paths import ROOT, broker_binary
from harness.process.command import map_str
from harness.process.seccomp import under, without_io_uring
from harness.process.server import Command
from harness.wait import TIMEOUT_S, wait_for

DEPLOY = ROOT / "docs/deploy"
HOSTS = "".join(f"127.0.0.1{node} node{node}\n" for node in (1, 2, 3))
BINARY = broker_binary()


def output(*command: object, given: str = "") -> str:
    return subprocess.check_output(map_str(command), input=given, text=True, timeout=TIMEOUT_S)


@pytest.mark.parametrize("driver", ["io_uring", "epoll"])
def test_the_compose_files_nodes_run_under_seccomp(tmp_path: Path, driver: str) -> None:
    confined = under() if driver == "io_uring" else without_io_uring(tmp_path)
    services = yaml.safe_load((DEPLOY / "compose.yml").read_text())["services"]
    with private_network(tmp_path, HOSTS) as inside, ExitStack() as cleanup:
        nodes = []
        for name, service in services.items():
            variables = service["environment"] | {"RINGMILL_DATA_DIR": tmp_path / name / "data"}
            command = [
                *(*inside, *(f"{key}={value}" for key, value in variables.items())),
                *(*confined, BINARY, *shlex.split(service["command"])),
            ]
            nodes.append(cleanup.enter_context(Command(tmp_path / name, command, "ready kafka=")))
            nodes[-1].launch()
        for node in nodes:
            node.wait_until_ready(TIMEOUT_S)
            assert f"I/O driver is {driver}" in node.log_path.read_text()

        ringmill = [*inside, *confined, BINARY]
        small = ["segment.bytes=64KiB", "cleanup.policy=compact", "segment.ms=1s"]
        output(*ringmill, "topic", "create", "t", "-r", 3, *(f"--config={it}" for it in small))
        lines = "".join(f"{number}:{'x' * 100}\n" for number in range(5000))
        output(*ringmill, "produce", "t", "-K", ":", given=lines)
        loadgen = [*inside, *confined, BINARY.with_name("loadgen")]
        output(*loadgen, "run", "--workload=latency", "--warmup=1s", "--duration=1s")
        for node, end in ((nodes[0], Command.stop), (nodes[1], Command.kill)):
            end(node)
            node.start()
        assert output(*ringmill, "consume", "t", "-K", ":", "--group", "g", "--exit") == lines
        assert "ringmill_" in output(*inside, "curl", "-sf", "localhost:8084/metrics")
        output(*ringmill, "topic", "delete", "t")
        output(*ringmill, "doctor", "--data-dir", tmp_path)
        for node in nodes:
            node.stop()
        output(*ringmill, "log", "verify", nodes[0].data_dir)


def test_the_image_lets_nobody_in_unasked(tmp_path: Path) -> None:
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    variables = " ".join(re.findall(r"(?m)^ENV (.*)", dockerfile)).split()
    [arguments] = re.findall(r"(?m)^CMD (.*)", dockerfile)
    with private_network(tmp_path) as inside:
        command = [*inside, *variables, "RINGMILL_DATA_DIR=data", BINARY, *json.loads(arguments)]
        ended = subprocess.run(map_str(command), capture_output=True, text=True, timeout=TIMEOUT_S)
    assert ended.returncode == 1
    assert "--auth none" in ended.stderr


def test_a_call_that_the_profile_lacks_is_noticed(tmp_path: Path) -> None:
    lacking = tmp_path / "lacking.json"
    lacking.write_text((DEPLOY / "seccomp.json").read_text().replace('"io_uring_setup",', ""))
    ended = subprocess.run(map_str([*under(lacking), BINARY, "doctor"]), cwd=tmp_path)
    assert ended.returncode == -signal.SIGSYS


@pytest.mark.parametrize("wildcard", ["0.0.0.0", "[::]"])
def test_a_wildcard_is_never_advertised(tmp_path: Path, wildcard: str) -> None:
    seeds = "127.0.0.11:7001,127.0.0.12:7002"
    with private_network(tmp_path) as inside, ExitStack() as cleanup:
        nodes = []
        for at in (1, 2):
            command = [
                *(*inside, BINARY, "serve", "--shards", 1, "--data-dir", at, "--node-id", at),
                *("--listen", f"{wildcard}:909{at}", "--http", f"{wildcard}:808{at}"),
                *("--cluster-listen", f"{wildcard}:700{at}", "--seeds", seeds, "--auth", "none"),
            ]
            node = Command(tmp_path / f"log-{at}", command, "ready kafka=")
            nodes.append(cleanup.enter_context(node))
            node.launch()
        for node in nodes:
            node.wait_until_ready(TIMEOUT_S)

        def listed() -> list[str] | None:
            brokers = json.loads(output(*inside, "kcat", "-LJb", "127.0.0.5:9091"))["brokers"]
            return sorted(it["name"] for it in brokers) if len(brokers) == 2 else None

        assert wait_for("both nodes", listed) == ["127.0.0.12:9092", "127.0.0.5:9091"]
        over_http = json.loads(output(*inside, "curl", "-sf", "127.0.0.5:8081/nodes"))
        assert [it["address"] for it in over_http["nodes"]] == [
            "127.0.0.11:9091",
            "127.0.0.12:9092",
        ]
