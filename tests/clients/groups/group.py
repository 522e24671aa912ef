"""One group under test. Every wait also checks the members' events, and that none has died."""

import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from confluent_kafka import (
    ConsumerGroupState,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
)
from confluent_kafka.admin import AdminClient

from groups import Rebalance, Settings
from groups.history import History
from groups.producer import ROUND_S, BackgroundProducer
from groups.programs import PROGRAMS, Program
from groups.timeline import Timeline
from harness.errors import Failure
from harness.paths import ROOT
from harness.process.command import read_tail
from harness.protocol.confluent import create_topic
from harness.wait import TIMEOUT_S, wait_for

PARTITIONS = 6
INTERVAL_MS = 300
GROUP_TIMEOUT_S = 60
# For a member that will be killed. A live one that missed it would be a second owner.
SHORT_SESSION_MS = 6_000
# Longer than any wait here, so a timeout cannot hide a leave that did not work.
LONG_SESSION_MS = 100_000
# A settled group stays as it is for this many rounds of records: three heartbeats.
STABLE_ROUNDS = round(3 * INTERVAL_MS / 1000 / ROUND_S)


class Group:
    def __init__(self, address: str, name: str, directory: Path) -> None:
        self.name = name
        self.history = History()
        self._address = address
        self._directory = directory
        self._admin = AdminClient({"bootstrap.servers": address})
        self._timeline = Timeline()
        self._broker_events = self._timeline.writer("broker")
        self._producer = BackgroundProducer(address)
        self._partitions: set[str] = set()
        self._members: dict[str, subprocess.Popen[bytes]] = {}
        self._programs: dict[str, Program] = {}
        self._last_described = "nothing"

    def add_topic(self, topic: str) -> None:
        """Creates a topic that the group must consume, and produces to it."""
        create_topic(self._address, topic, PARTITIONS)
        self._partitions |= {f"{topic}:{partition}" for partition in range(PARTITIONS)}
        self._producer.add(topic, PARTITIONS)

    def join(
        self,
        name: str,
        client: str,
        rebalance: Rebalance,
        subscription: str,
        *,
        static: bool = False,
        session_ms: int = LONG_SESSION_MS,
    ) -> None:
        program = self._programs[name] = PROGRAMS[client]
        instance = f"instance-{name}" if static else ""
        identity = self._address, self.name, name
        settings = Settings(*identity, rebalance, subscription, instance, session_ms, INTERVAL_MS)
        output = self._timeline.writer(name)
        with (self._directory / f"member-{name}.log").open("ab") as log:
            translate = program.translate_log
            errors = self._timeline.writer(name, translate) if translate else log
            process = subprocess.Popen(
                program.command(settings),
                cwd=ROOT / "tests/clients",
                stdin=subprocess.DEVNULL,
                stdout=output.fileno(),
                stderr=errors.fileno(),
            )
        self._members[name] = process

    def leave(self, name: str) -> None:
        with ExitStack() as pause:
            if self._programs[name].drops_last_record:
                pause.enter_context(self._producer.paused())
                self._wait_until_consumed()
            if status := self._end(name, signal.SIGTERM):
                raise Failure(f"member {name} left with status {status}")

    def kill(self, name: str) -> None:
        self._end(name, signal.SIGKILL)

    def settle(self) -> Any:
        """Waits until the members share the partitions evenly, as the broker says they do, and
        consume and commit new records with nothing moving. Returns the broker's description."""
        self._forget_coordinator()
        deadline = time.monotonic() + GROUP_TIMEOUT_S
        while time.monotonic() < deadline:
            self._wait("the members and the broker to agree on even shares", self._agreement)
            if (commits := self._commits_while_stable()) and (described := self._agreement()):
                for partition, offset in commits.items():
                    self._broker_events.send(f"committed {partition} {offset}\n".encode())
                return described
        raise Failure(f"the group was still rebalancing after {GROUP_TIMEOUT_S} s")

    def finish(self) -> None:
        """Waits until every record is consumed, and ends the members."""
        self._producer.stop()
        self._wait_until_consumed()
        for name in list(self._members):
            self.kill(name)
        self._wait("the last events", lambda: not self.history.shares())

    def close(self) -> None:
        for name in list(self._members):
            self.kill(name)
        self._producer.stop()
        self._timeline.close()

    def report(self) -> str:
        logs = sorted(self._directory.glob("member-*.log"))
        tails = (f"{p.name}:\n{read_tail(p)}" for p in logs)
        described = f"The broker last described: {self._last_described}"
        return "\n".join([*map(str, self.history.moves), described, *tails])

    def _end(self, name: str, how: signal.Signals) -> int:
        member = self._members[name]
        member.send_signal(how)
        status = member.wait(GROUP_TIMEOUT_S)
        del self._members[name]
        # A kill can cut a line short, so this one has a writer of its own.
        self._timeline.writer(name).send(b"exit\n")
        return status

    def _wait(self, what: str, condition: Callable[[], object]) -> None:
        def probe() -> object:
            for event in self._timeline.take():
                self.history.apply(event)
            for name, member in self._members.items():
                if (status := member.poll()) is not None:
                    raise Failure(f"member {name} exited with status {status}")
            return condition()

        wait_for(what, probe, GROUP_TIMEOUT_S, interval=0.1)

    def _wait_until_consumed(self) -> None:
        ends = self._producer.ends()
        assert set(ends) == self._partitions
        self._wait("every record to be consumed", lambda: not self.history.missing(ends))

    def _agreement(self) -> Any:
        if not self.history.is_shared_evenly(set(self._members), self._partitions):
            return None
        group = self._answer(self._admin.describe_consumer_groups([self.name]))
        if not group:
            return None
        shares = [
            (m.client_id, {f"{p.topic}:{p.partition}" for p in m.assignment.topic_partitions})
            for m in group.members
        ]
        self._last_described = f"{group.state} {shares}"
        agrees = sorted(shares) == sorted(self.history.shares().items())
        return group if agrees and group.state == ConsumerGroupState.STABLE else None

    def _commits_while_stable(self) -> dict[str, int] | None:
        """Offsets that the group went on to commit, or None if a partition moved first."""
        moves, rounds = len(self.history.moves), self._producer.rounds + STABLE_ROUNDS
        self._wait("records to be produced", lambda: self._producer.rounds >= rounds)
        ends = self._producer.ends()

        def moved() -> bool:
            return len(self.history.moves) > moves

        self._wait(f"commits of {ends}", lambda: moved() or self._has_committed(ends))
        return None if moved() else ends

    def _has_committed(self, ends: dict[str, int]) -> bool:
        asked = self._admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(self.name)])
        if not (found := self._answer(asked)):
            return False
        commits = {f"{p.topic}:{p.partition}": p.offset for p in found.topic_partitions}
        return all(commits.get(partition, 0) >= end for partition, end in ends.items())

    def _answer(self, asked: dict[str, Any]) -> Any:
        """None if the coordinator has moved."""
        try:
            return asked[self.name].result(TIMEOUT_S)
        except KafkaException as error:
            if error.args[0].code() != KafkaError.NOT_COORDINATOR:
                raise Failure(f"the coordinator did not answer: {error}") from None
            self._forget_coordinator()
            return None

    def _forget_coordinator(self) -> None:
        """librdkafka goes on asking a former one, and hangs on one that it saw go down."""
        self._admin = AdminClient({"bootstrap.servers": self._address})
