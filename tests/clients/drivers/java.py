"""Kafka's Java client, through `java/Driver.java`. One JVM serves every test."""

import json
import subprocess
from collections.abc import Sequence
from typing import Any

from drivers import Isolation
from drivers.encoding import from_json, to_json
from harness.process.jvm import SHORT_LIVED, java_command
from harness.protocol.records import Record, check_offsets


class JavaError(Exception):
    """What the client threw, as `ClassName: message`."""


class Java:
    sends_every_null = True

    def __init__(self) -> None:
        self._jvm: subprocess.Popen[bytes] | None = None

    def close(self) -> None:
        if self._jvm:
            with self._jvm:
                self._jvm.kill()
            self._jvm = None

    def call(self, operation: str, **arguments: object) -> Any:
        self._jvm = self._jvm or subprocess.Popen(
            java_command("Driver", *SHORT_LIVED), stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self._jvm.stdin
        assert self._jvm.stdout
        try:
            self._jvm.stdin.write(json.dumps({"operation": operation} | arguments).encode() + b"\n")
            self._jvm.stdin.flush()
            reply = json.loads(self._jvm.stdout.readline())
        except BaseException:
            # After a timeout, the late reply would be taken for the next call's.
            self.close()
            raise
        if "error" in reply:
            raise JavaError(reply["error"])
        return reply["result"]

    def run_tool(self, name: str, arguments: Sequence[str], stdin: str = "") -> tuple[str, int]:
        """Runs a class in `org.apache.kafka.tools`. Returns all that it printed, and its status."""
        main = f"org.apache.kafka.tools.{name}"
        result = self.call("tool", main=main, arguments=arguments, stdin=stdin)
        return result["output"], result["status"]

    def open_producer(self, address: str, codec: str = "none") -> None:
        self.call("openProducer", address=address, codec=codec)

    def send(self, topic: str, records: Sequence[Record]) -> None:
        """Returns before the records are acknowledged."""
        self.call("send", topic=topic, records=to_json(records))

    def await_acknowledged(self, records: Sequence[Record]) -> None:
        """`records` are all those sent since the last such call."""
        check_offsets(records, self.call("awaitOffsets"))

    def close_producer(self) -> None:
        self.call("closeProducer")

    def produce(self, address: str, topic: str, records: Sequence[Record], codec: str) -> None:
        self.open_producer(address, codec)
        try:
            self.send(topic, records)
            self.await_acknowledged(records)
        finally:
            self.close_producer()

    def consume(
        self, address: str, topic: str, partitions: int, isolation: Isolation = "read_uncommitted"
    ) -> list[Record]:
        request = {"address": address, "topic": topic, "partitions": partitions}
        return from_json(self.call("consume", **request, isolation=isolation))
