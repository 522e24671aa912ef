"""Kafka's own tools print the same against ringmill as against Kafka."""

from difflib import unified_diff
from pathlib import Path

import pytest

from conftest import Brokers
from drivers.java import Java
from harness.brokers.kafka import Kafka
from harness.brokers.ringmill import set_flags
from harness.process.jvm import SHORT_LIVED
from tools import script
from tools.session import Session

SETTINGS = {"log.cleaner.backoff.ms": 100}


@pytest.mark.timeout(400)
def test_the_tools_print_what_they_print_against_kafka(
    brokers: Brokers, java: Java, tmp_path: Path
) -> None:
    with Kafka(tmp_path / "kafka", SETTINGS, SHORT_LIVED) as kafka:
        kafka.start()
        theirs = Session(java, kafka)
        script.run_all(theirs, tmp_path)
    ours = Session(java, brokers.start(*set_flags(SETTINGS)))
    script.run_all(ours, tmp_path)

    difference = unified_diff(theirs.transcript, ours.transcript, "Kafka", "ringmill", lineterm="")
    if text := "\n".join(difference):
        pytest.fail(text)
