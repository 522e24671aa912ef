"""One scenario's cluster and load, and the checks that every scenario ends with."""

import shutil
import time
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import Any

from faults.network import Network
from faults.options import GROWING, Options
from harness.brokers.addresses import NODE_IDS, loopback_addresses
from harness.brokers.cluster import Cluster, kafka_cluster, ringmill_cluster
from harness.brokers.ringmill import Ringmill
from harness.process.jvm import SHORT_LIVED
from harness.process.loadgen import Loadgen, record_errors
from harness.process.server import Server
from harness.protocol.metadata import is_in_sync
from harness.wait import wait_for

TOPIC = "faults"
# Nodes need not have as many.
SHARDS = {1: 2, 2: 1, 3: 2, 4: 1, 5: 1}
EAGER_BALANCER = {"replica.rebalance.interval.ms": 300, "replica.rebalance.node.timeout.ms": 5000}
# As quick to fence a node as ringmill, so that short faults move leaders.
KAFKA_SETTINGS = {"broker.session.timeout.ms": 2000, "broker.heartbeat.interval.ms": 400}
# Small segments, so that replicas also catch up from closed ones.
LOAD = (*("--topic", TOPIC, "--keep-topic", "--topic-config", "segment.bytes=2097152"),)
CONSUMER_GROUPS = ("--consumers", 2, "--consumer-groups", "--reread")
SHARE_GROUPS = (
    *("--consumers", 3, "--share-groups", "--keys", "uniform", "--key-count", 1000),
    *("--group-config", "share.ordering=key", "--group-config", "share.delivery.count.limit=10"),
)
TRANSACTION_FAULTS = ("aborted_reads", "torn_transactions", "lost_writes")
# For one step of a scenario. It bounds the load, and so the disk that a stuck run fills.
STEP_S_MAX = 30


def note(text: str) -> None:
    """With the time as the nodes' logs give it."""
    print(f"{datetime.now(UTC):%H:%M:%S.%f}"[:-3], text, flush=True)


class ScenarioRun:
    def __init__(
        self, name: str, options: Options, network: Network | None, cleanup: ExitStack
    ) -> None:
        self.options = options
        self.network = network
        self.directory = options.dir / name
        self.failed_checks: list[str] = []
        self._cleanup = cleanup
        for old in ("loadgen", *(f"node-{node}" for node in SHARDS)):
            shutil.rmtree(self.directory / old, ignore_errors=True)
        self.cluster = self._new_cluster(name in GROWING)
        self._running = set(NODE_IDS)
        if not options.keep_data:
            for node in self.cluster.nodes.values():
                cleanup.callback(node.wipe)
        cleanup.enter_context(self.cluster)

    def _new_cluster(self, grows: bool) -> Cluster:
        addresses = self.network.addresses() if self.network else loopback_addresses()
        settings = dict(it.split("=", 1) for it in self.options.set)
        if self.options.kafka:
            return kafka_cluster(self.directory, addresses, KAFKA_SETTINGS | settings, SHORT_LIVED)
        # In their namespaces, the nodes listen beyond loopback.
        usual = {"memory": "256MiB", "auth": "none"} | (EAGER_BALANCER if grows else {})
        addresses = loopback_addresses(list(SHARDS)) if grows else addresses
        return ringmill_cluster(
            *(self.options.ringmill, self.directory, addresses, usual | settings),
            flags_of=lambda node: ("--shards", SHARDS[node]),
        )

    def begin(self, steps: int, shape: Sequence[object]) -> None:
        self.cluster.start(*NODE_IDS)
        self.cluster.wait_until_in_sync()
        consumers = SHARE_GROUPS if self.options.share_groups else CONSUMER_GROUPS
        flags = (*LOAD, *consumers, "--rate", self.options.rate, *shape)
        directory, seconds_max = self.directory / "loadgen", (steps + 5) * STEP_S_MAX
        self._load = Loadgen(
            self.options.loadgen, directory, self.cluster.address, seconds_max, flags
        )
        self._cleanup.enter_context(self._load).launch()
        self._load.wait_until_ready(120)
        self.cluster.wait_until_balanced()
        self.sleep(1)

    def start(self, *nodes: int) -> None:
        self.cluster.start(*nodes)
        self._running |= set(nodes)

    def lose(self, node: int) -> None:
        self._running.remove(node)
        self.cluster.kill(node)
        self.cluster.nodes[node].wipe()

    def _nodes(self) -> list[Server]:
        return [self.cluster.nodes[it] for it in self._running]

    def sleep(self, seconds: float) -> None:
        """Fails if a process has ended by itself."""
        time.sleep(seconds)
        for process in (*self._nodes(), self._load):
            process.check_running()

    def end(self) -> dict[str, Any]:
        """Returns loadgen's result."""
        self.cluster.wait_until("every replica to be in sync", is_in_sync, self._running)
        wait_for("the under-replicated gauges to be 0", self._is_replicated, interval=0.2)
        note("every replica is in sync")
        self.sleep(1)
        result = self._load.finish()
        self._check_none(record_errors(result))
        if transactions := result["transactions"]:
            self._check_transactions(result)
            due, kind = transactions["committed_records"], "committed"
        else:
            failed = result["failed"]
            self.check(f"{failed} failed, {result['resent']} resent", failed == 0)
            due, kind = result["acked"], "acknowledged"
        reads = result["consumed"], result["reread"]
        if shared := result.get("share_groups"):
            description = f"{due} {kind}, {reads[0]} delivered, {shared['redelivered']} redelivered"
            self.check(description, due > 0 and reads[0] == due)
        else:
            self.check(
                f"{due} {kind}, {reads[0]} read under load, {reads[1]} read again at the end",
                due > 0 and reads == (due, due),
            )
        for node in self._nodes():
            node.check_running()
        return result

    def _check_none(self, found: dict[str, int]) -> None:
        self.check(", ".join(f"{n} {name}" for name, n in found.items()), not any(found.values()))

    def _check_transactions(self, result: dict[str, Any]) -> None:
        """A broker may abort a transaction. With one producer for the id, the outcome is known."""
        self._check_none({name.replace("_", " "): result[name] for name in TRANSACTION_FAULTS})
        counts = result["transactions"]
        outcomes = (f"{counts[it]} {it}" for it in ("committed", "aborted", "failed", "unknown"))
        self.check(f"transactions: {', '.join(outcomes)}", counts["unknown"] == 0)
        note(f"the slowest commit took {result['commit_latency_us']['max'] / 1e6:.2f} s")

    def _is_replicated(self) -> bool:
        nodes = [it for it in self._nodes() if isinstance(it, Ringmill)]
        return all(set(it.metric("ringmill_partitions_under_replicated")) == {0} for it in nodes)

    def check(self, description: str, holds: bool) -> None:
        note(f"{description}: {'ok' if holds else 'FAILED'}")
        if not holds:
            self.failed_checks.append(description)

    def target(self, description: str, is_met: bool) -> None:
        """A check that a slow machine could fail."""
        if self.options.timed or is_met:
            self.check(description, is_met)
        else:
            note(f"{description}: missed, which counts only with --timed")
