"""One Apache Kafka node, broker and controller together, which never syncs its log."""

import base64
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from harness.errors import Failure
from harness.net.sockets import free_addresses
from harness.process.jvm import SHORT_LIVED, java_command, properties
from harness.process.server import Server

# The heap and collector that Kafka's start script chooses.
JVM_FLAGS = (
    *("-Xms1g", "-Xmx1g", "-XX:+UseG1GC"),
    *("-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35"),
)
LOG_READINESS = "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info"


class Kafka(Server):
    start_s_max = 300.0
    clean_status = 128 + signal.SIGTERM

    def __init__(
        self,
        directory: Path,
        settings: Mapping[str, object] = {},
        jvm_flags: Sequence[str] = JVM_FLAGS,
        wrapper: Sequence[object] = (),
        listen: tuple[str, str] | None = None,
    ) -> None:
        super().__init__(directory)
        self._command = [*wrapper, *java_command("kafka.Kafka", *jvm_flags, LOG_READINESS)]
        self.address, controller = listen or free_addresses(2)
        chosen = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "log.dirs": self.data_dir,
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{controller}",
            # Kafka's fixed 100 KiB buffers are slower than those the kernel sizes.
            "socket.send.buffer.bytes": -1,
            "socket.receive.buffer.bytes": -1,
            # Gives the disk back as soon as a run's topic is deleted.
            "log.segment.delete.delay.ms": 0,
            # As in the server.properties that Kafka ships for one node.
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "share.coordinator.state.topic.replication.factor": 1,
            "share.coordinator.state.topic.min.isr": 1,
            "group.initial.rebalance.delay.ms": 0,
            **settings,
        }
        self._properties = directory / "server.properties"
        self._properties.write_text(properties(chosen))

    def launch(self) -> None:
        if not self.data_dir.exists():
            self.format()
        self._launch([*self._command, self._properties], "Kafka Server started")

    def pin(self, cpus: set[int]) -> None:
        """Moves every thread. Those started later inherit the choice."""
        for thread in Path(f"/proc/{self.pid}/task").iterdir():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), cpus)

    def format(self) -> None:
        cluster_id = base64.urlsafe_b64encode(b"side-by-side run").decode().rstrip("=")
        command = java_command("kafka.tools.StorageTool", *SHORT_LIVED)
        command += ["format", "--cluster-id", cluster_id, "--config", str(self._properties)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise Failure(f"Kafka's format step failed:\n{done.stdout}{done.stderr}")
