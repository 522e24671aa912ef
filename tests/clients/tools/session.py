"""Runs tools against one broker, and keeps a transcript that another broker's should equal."""

import re
import shlex
import time

from drivers.java import Java
from harness.errors import Failure
from harness.process.server import Server
from harness.wait import TIMEOUT_S

MAIN_CLASSES = {
    "topics": "TopicCommand",
    "configs": "ConfigCommand",
    "consumer-groups": "consumer.group.ConsumerGroupCommand",
    "get-offsets": "GetOffsetShell",
    "delete-records": "DeleteRecordsCommand",
    "log-dirs": "LogDirsCommand",
    "console-producer": "ConsoleProducer",
    "console-consumer": "consumer.ConsoleConsumer",
}

# What differs between two runs, and says nothing about the brokers.
VARYING = (
    (r"127\.0\.0\.1:\d+", "ADDRESS"),
    (r"(?<=TopicId: )[\w-]{22}", "ID"),
    (r"(?<=reader-)[0-9a-f]{8}-[0-9a-f-]{27}", "MEMBER"),
    (r"[\w+/-]{22}(?=[ \t]+/127\.0\.0\.1)", "MEMBER"),
    (r'(?<="commitTimestamp":)\d{13}', "TIME"),
    (r'(?<="topicId":")(?!A{22})[\w-]{22}', "ID"),
    # Reflection's frames change as the JVM warms up.
    (r"(?m)^\tat .*", ""),
    # From a setting that `harness/brokers/kafka.py` gives Kafka.
    (r",file\.delete\.delay\.ms=0", ""),
    # Columns are as wide as their ids.
    (r"[ \t]+", " "),
    (r"(?m) $", ""),
)

# Where the brokers are known to differ. `docs/compatibility.md` lists each of these.
DEPARTURES = (
    # The words of a refusal.
    (r"(?<=InvalidConfigurationException: ).*", "REASON"),
    (r"(?<=topic command : ).*(increase|replication factor).*", r"REASON: \1"),
    # Kafka's controller sets this for the whole cluster.
    (r"(?<=Configs: )min\.insync\.replicas=1,", ""),
    # Kafka keeps its default in hours, and leaves it out.
    (r", DEFAULT_CONFIG:log\.retention\.ms=\d+", ""),
    # A commit is stored in an older layout, which has no topic id.
    (r'"version":4(,"data":.*),"topicId":"ID"', r'"version":3\1'),
    # Kafka's epochs start one higher.
    (r"(?<=reader 3 )(\d) (\S+) \1 ", r"EPOCH \2 EPOCH "),
)


class Session:
    def __init__(self, java: Java, broker: Server) -> None:
        self.address = broker.address
        self.transcript: list[str] = []
        self._java = java
        self._data_dir = str(broker.data_dir)

    def run(self, command: str, shows: str, stdin: str = "") -> None:
        """Runs a command once. Its output must match `shows`, so two failures cannot agree."""
        self._record(command, shows, self._call(command, stdin))

    def poll(self, command: str, shows: str, *, sort: bool = False) -> None:
        """Repeats a command until it matches, as Kafka shows a change some time after making it."""
        deadline = time.monotonic() + TIMEOUT_S
        while not re.search(shows, output := self._call(command, sort=sort)):
            if time.monotonic() > deadline:
                break
            time.sleep(0.1)
        self._record(command, shows, output)

    def _record(self, command: str, shows: str, output: str) -> None:
        if not re.search(shows, output):
            raise Failure(f"{command} on {self._data_dir} did not show {shows!r}:\n{output}")
        for pattern, replacement in DEPARTURES:
            output = re.sub(pattern, replacement, output)
        self.transcript += [f"$ {command}", *output.splitlines()]

    def _call(self, command: str, stdin: str = "", *, sort: bool = False) -> str:
        tool, *arguments = shlex.split(command)
        arguments = ["--bootstrap-server", self.address, *arguments]
        output, status = self._java.run_tool(MAIN_CLASSES[tool], arguments, stdin)
        output = output.replace(self._data_dir, "DATA")
        for pattern, replacement in VARYING:
            output = re.sub(pattern, replacement, output)
        lines = [line for line in output.splitlines() if line]
        return "\n".join([*(sorted(lines) if sort else lines), f"status {status}"])
