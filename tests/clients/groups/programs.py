"""The member program of each client, and what that client can do."""

import json
import re
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass

from drivers.program import FRANZ_GO, KAFKAJS, SARAMA
from groups import Rebalance, Settings
from harness.process.jvm import SHORT_LIVED, java_command
from python.member import librdkafka_config


@dataclass(frozen=True)
class Program:
    command: Callable[[Settings], list[str]]
    rebalances: tuple[Rebalance, ...]
    static: bool = True
    # Whether a regular expression also finds topics that are created later.
    regex: bool = True
    # Whether Kafka lets a KIP-848 member into its cooperative group. It refuses if the
    # assignments carry user data.
    upgrades_cooperative: bool = True
    # Whether it may commit, and not report, a record that arrives as it is told to leave.
    drops_last_record: bool = False
    # For a program that tells of rebalances on standard error, in words of its own.
    translate_log: Callable[[str], str | None] | None = None


def ours(*command: str) -> Callable[[Settings], list[str]]:
    return lambda settings: [*command, json.dumps(asdict(settings))]


def python(module: str) -> Callable[[Settings], list[str]]:
    return ours(sys.executable, "-m", f"python.{module}")


def kcat(settings: Settings) -> list[str]:
    # A log line from another thread could land in the middle of a rebalance's.
    config = librdkafka_config(settings) | {"log_level": 0}
    return [
        *("kcat", "-u", "-f", r"record %t:%p %o\n"),
        *(f"-X{key}={value}" for key, value in config.items()),
        *("-G", settings.group, settings.subscription),
    ]


def kcat_event(line: str) -> str | None:
    if not (change := re.match(r"% Group \S+ rebalanced.*?\b(assign|revoke)", line)):
        return None
    partitions = re.findall(r"(\S+) \[(\d+)\]", line)
    return " ".join([change[1], *map(":".join, partitions)])


CLASSIC: tuple[Rebalance, ...] = ("eager", "cooperative")
ALL: tuple[Rebalance, ...] = (*CLASSIC, "consumer")

PROGRAMS = {
    "java": Program(ours(*java_command("Member", *SHORT_LIVED)), ALL),
    "confluent": Program(python("confluent_member"), ALL, upgrades_cooperative=False),
    "kcat": Program(kcat, CLASSIC, drops_last_record=True, translate_log=kcat_event),
    "kafka_python": Program(python("kafka_python_member"), CLASSIC),
    "aiokafka": Program(python("aiokafka_member"), ("eager",)),
    "franz_go": Program(ours(*FRANZ_GO, "member"), ALL),
    "sarama": Program(ours(*SARAMA, "member"), CLASSIC, regex=False),
    "kafkajs": Program(ours(*KAFKAJS, "member"), ("eager",), static=False, regex=False),
}
