"""curl, nc, the command line and kcat see the same records and offsets."""

import json
import os
import re
import subprocess

from conftest import Brokers
from drivers.java import Java
from harness.brokers.ringmill import Ringmill
from harness.paths import ROOT
from harness.wait import TIMEOUT_S


def shell(broker: Ringmill, script: str) -> str:
    """Runs commands as the manual has them, on this broker's ports."""
    script = script.replace("localhost:8082", broker.http_address)
    script = script.replace("localhost:9092", broker.address)
    script = script.replace("localhost 9092", broker.address.replace(":", " "))
    script = f'ringmill() {{ "$BROKER_BINARY" "$@" -b {broker.address}; }}\n{script}'
    command = ["bash", "-euo", "pipefail", "-c", script]
    return subprocess.check_output(command, text=True, timeout=TIMEOUT_S, env=os.environ)


def test_what_each_writes_the_others_read(brokers: Brokers) -> None:
    broker = brokers.start()
    shell(
        broker,
        """
        curl -sf localhost:8082/topics/t/produce -d '{"key": "curl", "value": [1]}'
        printf 'PRODUCE t 0 nc [2]\\nQUIT\\n' | nc localhost 9092
        echo 'cli:[3]' | ringmill produce t --key-separator :
        echo 'kcat:[4]' | kcat -b localhost:9092 -t t -P -K :
        """,
    )
    expected = [("curl", "[1]"), ("nc", "[2]"), ("cli", "[3]"), ("kcat", "[4]")]

    page = json.loads(shell(broker, "curl -sf localhost:8082/topics/t/consume"))
    assert [(it["key"], json.dumps(it["value"])) for it in page["messages"]] == expected
    lines = shell(broker, "printf 'FETCH t 0 0\\nQUIT\\n' | nc localhost 9092").splitlines()
    assert [tuple(line.split(",")[2:]) for line in lines[1:]] == expected
    records = map(json.loads, shell(broker, "ringmill consume t --exit --json").splitlines())
    assert [(it["key"], it["value"]) for it in records] == expected
    lines = shell(broker, "kcat -b localhost:9092 -t t -C -e -q -K :").splitlines()
    assert [tuple(line.split(":")) for line in lines] == expected


def test_the_manuals_commands_run_and_kafkas_tool_sees_their_commit(
    brokers: Brokers, java: Java
) -> None:
    broker = brokers.start()
    blocks = re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "docs/http.md").read_text())
    output = shell(broker, "\n".join(blocks))
    assert "detail" not in output
    assert re.search(r"OK 1\nMESSAGES 2\n.*\n1,\d+,b,hello%2C world\n$", output)

    arguments = ["--bootstrap-server", broker.address, "--describe", "--group", "g"]
    described, _ = java.run_tool("consumer.group.ConsumerGroupCommand", arguments)
    assert re.search(r"g +events +0 +1 +2 +1 ", described)
