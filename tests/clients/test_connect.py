"""Kafka Connect in distributed mode, with exactly-once sources."""

import http.client
import json
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from drivers.confluent import Confluent
from harness.net.sockets import free_ports
from harness.process.application import APPLICATION_TIMEOUT_S, Application
from harness.process.jvm import properties
from harness.protocol.confluent import create_topic
from transactions.offsets import OffsetReader

TEXT = "org.apache.kafka.connect.storage.StringConverter"
WORKER = {
    "group.id": "connect",
    "exactly.once.source.support": "enabled",
    "key.converter": TEXT,
    "value.converter": TEXT,
    **{f"{kind}.storage.topic": f"connect-{kind}" for kind in ("config", "offset", "status")},
    **{f"{kind}.storage.replication.factor": -1 for kind in ("config", "offset", "status")},
    "consumer.isolation.level": "read_committed",
    "offset.flush.interval.ms": 500,
    # The rest make a start, and a restart, short.
    "plugin.discovery": "service_load",
    "session.timeout.ms": 6000,
    "heartbeat.interval.ms": 500,
    "scheduled.rebalance.max.delay.ms": 0,
    "consumer.group.instance.id": "sink",
}


def put_connector(port: int, name: str, config: dict[str, str]) -> bool:
    """False while the worker is starting or rebalancing."""
    with closing(
        http.client.HTTPConnection("127.0.0.1", port, timeout=APPLICATION_TIMEOUT_S)
    ) as connection:
        try:
            body, headers = json.dumps(config), {"Content-Type": "application/json"}
            connection.request("PUT", f"/connectors/{name}/config", body, headers)
        except ConnectionRefusedError:
            return False
        reply = connection.getresponse()
        assert reply.status in (200, 201, 404, 409), reply.read()
        return reply.status < 300


@pytest.mark.timeout(600)
def test_a_file_passes_through_a_worker_that_is_killed(address: str, tmp_path: Path) -> None:
    source, sink, settings = (tmp_path / name for name in ("in", "out", "worker.properties"))
    [port] = free_ports(1)
    addresses = {"bootstrap.servers": address, "listeners": f"http://127.0.0.1:{port}"}
    settings.write_text(properties(WORKER | addresses))
    connectors = {
        "source": {
            "connector.class": "FileStreamSource",
            "exactly.once.support": "required",
            "file": str(source),
            "topic": "lines",
        },
        "sink": {"connector.class": "FileStreamSink", "file": str(sink), "topics": "lines"},
    }
    lines = [f"line {n}" for n in range(200)]
    sink.touch()
    create_topic(address, "lines", 1)

    main_class = "org.apache.kafka.connect.cli.ConnectDistributed"
    with Application(tmp_path / "worker", main_class, settings) as worker:

        def pass_through(more: list[str]) -> None:
            with source.open("a") as file:
                file.writelines(f"{line}\n" for line in more)
            worker.wait_for(f"{more[-1]} in the sink", lambda: f"{more[-1]}\n" in sink.read_text())

        worker.launch()
        for name, config in connectors.items():
            worker.wait_for(f"the {name}", partial(put_connector, port, name, config))
        pass_through(lines[:100])
        worker.kill()
        # It must find its connectors, and how far the source had got, in its topics.
        worker.launch()
        pass_through(lines[100:])

    assert [r.value for r in Confluent().consume(address, "lines", 1)] == [*map(str.encode, lines)]
    assert OffsetReader(address).ends("lines", 1) > [len(lines)], "there are no markers"
    # A sink may repeat what it had not committed.
    assert list(dict.fromkeys(sink.read_text().splitlines())) == lines
