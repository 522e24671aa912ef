"""Holds the tables in `docs/compatibility.md` against a live broker and the pinned clients."""

import re

from confluent_kafka.admin import AdminClient, ConfigResource  # type: ignore[attr-defined]

from conftest import Brokers
from drivers.java import Java
from harness.paths import ROOT
from harness.protocol.confluent import create_topic
from harness.wait import TIMEOUT_S

MANUAL = (ROOT / "docs/compatibility.md").read_text()


def table(first_heading: str) -> list[list[str]]:
    lines = MANUAL.split(f"\n| {first_heading} |")[1].split("\n\n")[0].splitlines()[2:]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def settings(first_heading: str) -> set[str]:
    return {name for _, cell in table(first_heading) for name in re.findall("`(.+?)`", cell)}


def test_the_apis_are_those_that_the_broker_lists(brokers: Brokers, java: Java) -> None:
    arguments = ["--bootstrap-server", brokers.start().address]
    output, _ = java.run_tool("BrokerApiVersionsCommand", arguments)
    listed = re.findall(r"(\w+)\((\d+)\): (\d+(?:-\d+)?) ", output.replace(" to ", "-"))
    assert [tuple(row[:3]) for row in table("API")] == listed


def test_the_topic_settings_are_those_that_the_broker_takes(brokers: Brokers, java: Java) -> None:
    address = brokers.start().address
    create_topic(address, "plain", 1)
    admin, topic = AdminClient({"bootstrap.servers": address}), ConfigResource("topic", "plain")
    assert settings("Supported") == set(admin.describe_configs([topic])[topic].result(TIMEOUT_S))

    assert set(java.call("topicSettings")) <= settings("Supported")


def test_the_clients_are_the_versions_tested() -> None:
    files = ("requirements.txt", "go/go.mod", "node/package.json", "pom.xml")
    pins = "".join((ROOT / "tests/clients" / name).read_text() for name in files)
    pins = pins.replace("<kafka.version>", "kafka-clients ")
    for client, version, *_ in table("Client"):
        name = client.split("`")[1]
        # The system's packages decide kcat's version.
        if name != "kcat":
            assert re.findall(rf"{name}\W+v?([\d.]+)", pins) == [version], name
