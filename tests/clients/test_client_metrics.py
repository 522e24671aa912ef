"""Clients push the metrics that an operator subscribes to (KIP-714)."""

import re
import subprocess
from urllib.request import urlopen

from confluent_kafka import Producer

from conftest import Brokers
from drivers.java import Java
from harness.process.jvm import SHORT_LIVED, java_command
from harness.wait import TIMEOUT_S, wait_for


def test_the_selected_clients_metrics_appear_on_the_brokers_page(
    brokers: Brokers, java: Java
) -> None:
    broker = brokers.start()

    def tool(words: str) -> str:
        flags = ["--bootstrap-server", broker.address, *words.split()]
        return java.run_tool("ClientMetricsCommand", flags)[0]

    wanted = "--metrics org.apache.kafka.producer. --interval 200 --match client_id=app-.*"
    assert "Altered" in tool(f"--alter --name producers {wanted}")
    assert tool("--list") == "producers\n"
    assert "interval.ms=200" in tool("--describe --name producers")
    producers = [
        Producer({"bootstrap.servers": broker.address, "client.id": name})
        for name in ("app-c", "other")
    ]
    command = java_command("org.apache.kafka.tools.ConsoleProducer", *SHORT_LIVED)
    command += [f"--bootstrap-server={broker.address}", "--topic=t"]

    def pushed() -> list[str]:
        for producer in producers:
            producer.produce("t", b"x")
            producer.flush(TIMEOUT_S)
        with urlopen(f"http://{broker.http_address}/metrics", timeout=TIMEOUT_S) as reply:
            series = r'ringmill_client_metric\{name="org.apache.kafka.producer.*client_id="(.*?)"'
            return sorted(set(re.findall(series, reply.read().decode())))

    with subprocess.Popen(
        [*command, "--command-property=client.id=app-java"], stdin=subprocess.PIPE
    ) as console:
        assert console.stdin
        console.stdin.write(b"line\n")
        console.stdin.flush()
        wait_for("both clients", lambda: pushed() == ["app-c", "app-java"], interval=0.2)
    tool("--delete --name producers")
    assert tool("--list").strip() == ""
