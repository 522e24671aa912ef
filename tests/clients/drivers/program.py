"""The Go clients and KafkaJS. Each call runs a program, with JSON as its input and output."""

import json
import subprocess
from collections.abc import Sequence
from typing import Any

from drivers import Isolation
from drivers.encoding import from_json, to_json
from harness.paths import CACHE
from harness.protocol.records import Record, check_offsets
from harness.wait import TIMEOUT_S

FRANZ_GO = (f"{CACHE}/go/clients", "franz-go")
SARAMA = (f"{CACHE}/go/clients", "sarama")
KAFKA_GO = (f"{CACHE}/go/clients", "kafka-go")
KAFKAJS = ("node", f"{CACHE}/node/client.js")


class Program:
    def __init__(self, command: Sequence[str]) -> None:
        self._command = command
        self.sends_every_null = command != KAFKAJS

    def produce(self, address: str, topic: str, records: Sequence[Record], codec: str) -> None:
        request = {"address": address, "topic": topic, "codec": codec, "records": to_json(records)}
        check_offsets(records, self.run("produce", request))

    def consume(
        self, address: str, topic: str, partitions: int, isolation: Isolation = "read_uncommitted"
    ) -> list[Record]:
        request = {"address": address, "topic": topic, "partitions": partitions}
        return from_json(self.run("consume", request | {"isolation": isolation}))

    def run(self, operation: str, request: object) -> Any:
        command, text = [*self._command, operation], json.dumps(request).encode()
        return json.loads(subprocess.check_output(command, input=text, timeout=TIMEOUT_S))
