"""Three ringmill nodes, or three of Kafka, as one cluster."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self

from harness.brokers.addresses import NODE_IDS, NodeAddresses
from harness.brokers.kafka import JVM_FLAGS, Kafka
from harness.brokers.ringmill import Ringmill, set_flags
from harness.errors import Failure
from harness.process.server import Server
from harness.protocol.metadata import (
    ClusterMetadata,
    PartitionMetadata,
    fetch_metadata,
    is_balanced,
    is_in_sync,
)
from harness.wait import wait_for

CLUSTER_TIMEOUT_S = 90
# Both brokers know these. Preferred leaders come back within a second.
SETTINGS = {"leader.imbalance.check.interval.seconds": 1, "offsets.topic.num.partitions": 6}


class Cluster:
    """Leaving a `with` block kills every node."""

    def __init__(self, nodes: Mapping[int, Server]) -> None:
        self.nodes = nodes

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill(*self.nodes)

    @property
    def address(self) -> str:
        return ",".join(node.address for node in self.nodes.values() if node.address)

    def log_tail(self) -> str:
        return "\n".join(f"Node {at}:\n{node.log_tail()}" for at, node in self.nodes.items())

    def start(self, *ids: int) -> None:
        """Those named, or all. A node is ready only with a quorum, so all are launched first."""
        for node in ids or self.nodes:
            self.nodes[node].launch()
        for node in ids or self.nodes:
            self.nodes[node].wait_until_ready(CLUSTER_TIMEOUT_S)

    def kill(self, *ids: int) -> None:
        """At once: none has time to notice the death of another."""
        for node in ids:
            self.nodes[node].kill(wait=False)
        for node in ids:
            self.nodes[node].kill()

    def wait_until(
        self, what: str, holds: Callable[[PartitionMetadata], bool], among: Iterable[int] = NODE_IDS
    ) -> ClusterMetadata:
        """Until these nodes list each other, and each says that it holds of every partition."""
        asked = set(among)
        reason = ""

        def agreed() -> ClusterMetadata | None:
            nonlocal reason
            for node in asked:
                self.nodes[node].check_running()
                metadata = fetch_metadata(self.nodes[node].address)
                if metadata is None or not asked <= metadata.brokers:
                    reason = f"node {node} lists the brokers {metadata and metadata.brokers}"
                    return None
                if wrong := [it for it in metadata.partitions.items() if not holds(it[1])]:
                    reason = f"node {node} has {len(wrong)} partitions like {wrong[0]}"
                    return None
            return metadata

        try:
            return wait_for(what, agreed, CLUSTER_TIMEOUT_S, interval=0.1)
        except Failure as failure:
            raise Failure(f"{failure}; {reason}") from None

    def wait_until_in_sync(self) -> ClusterMetadata:
        return self.wait_until("every replica to be in sync", is_in_sync)

    def wait_until_balanced(self) -> ClusterMetadata:
        return self.wait_until("full ISRs under the preferred leaders", is_balanced)

    def kill_and_await_leaders(self, node: int) -> None:
        self.kill(node)
        others = set(self.nodes) - {node}
        self.wait_until(f"node {node} to be replaced", lambda it: it.leader in others, others)

    def fail_over(self, node: int) -> tuple[float, float]:
        """Kills a node, and starts it once others have led a while. Returns those two times."""
        killed = time.time()
        self.kill_and_await_leaders(node)
        time.sleep(1)
        restarted = time.time()
        self.start(node)
        return killed, restarted


def ringmill_cluster(
    binary: Path,
    directory: Path,
    addresses: Mapping[int, NodeAddresses],
    settings: Mapping[str, object],
    flags_of: Callable[[int], Sequence[object]] = lambda _: (),
) -> Cluster:
    seeds = ",".join(address.cluster for at, address in addresses.items() if at in NODE_IDS)
    common = set_flags({**SETTINGS, **settings})

    def node(at: int, address: NodeAddresses) -> Ringmill:
        flags = ("--node-id", at, "--cluster-listen", address.cluster, "--seeds", seeds, *common)
        node_dir, listen = directory / f"node-{at}", (address.kafka, address.http)
        return Ringmill(binary, node_dir, (*flags, *flags_of(at)), address.wrapper, listen)

    return Cluster({at: node(at, address) for at, address in addresses.items()})


def kafka_cluster(
    directory: Path,
    addresses: Mapping[int, NodeAddresses],
    settings: Mapping[str, object] = {},
    jvm_flags: Sequence[str] = JVM_FLAGS,
) -> Cluster:
    common = {
        "controller.quorum.voters": ",".join(f"{at}@{it.cluster}" for at, it in addresses.items()),
        "offsets.topic.replication.factor": len(addresses),
        "transaction.state.log.replication.factor": len(addresses),
        "transaction.state.log.min.isr": len(addresses) // 2 + 1,
        # ringmill's default.
        "min.insync.replicas": len(addresses) // 2 + 1,
        **SETTINGS,
        **settings,
    }

    def node(at: int, address: NodeAddresses) -> Kafka:
        node_dir, listen = directory / f"node-{at}", (address.kafka, address.cluster)
        return Kafka(node_dir, common | {"node.id": at}, jvm_flags, address.wrapper, listen)

    return Cluster({at: node(at, address) for at, address in addresses.items()})
