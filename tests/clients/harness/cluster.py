"""Three ringmill nodes, or three of Kafka, as one cluster."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from harness.kafka import JVM_FLAGS, Kafka
from harness.metadata import Partition, View, view_from
from harness.process import Failure, Server, free_ports, wait_for
from harness.ringmill import Ringmill

NODE_IDS = (1, 2, 3)
PATIENCE_S = 90
# Both brokers know these. Preferred leaders come back within a second.
SETTINGS = {"leader.imbalance.check.interval.seconds": 1, "offsets.topic.num.partitions": 6}


@dataclass(frozen=True)
class Place:
    """A node's addresses, which outlast a restart."""

    kafka: str
    cluster: str
    http: str
    # A command that runs the node there.
    wrapper: Sequence[object] = ()


def loopback_places() -> dict[int, Place]:
    """Not on 127.0.0.1, where an outgoing connection could take the port of a stopped node."""
    hosts = {node: f"127.0.0.{node + 1}" for node in NODE_IDS}
    return {
        node: Place(*(f"{host}:{port}" for port in free_ports(3, host)))
        for node, host in hosts.items()
    }


def is_led(partition: Partition) -> bool:
    return partition.leader >= 0


def is_in_sync(partition: Partition) -> bool:
    return is_led(partition) and partition.in_sync == set(partition.replicas)


def is_at_rest(partition: Partition) -> bool:
    return is_in_sync(partition) and partition.leader == partition.replicas[0]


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
        return ",".join(node.address for node in self.nodes.values())

    def log_tail(self) -> str:
        return "\n".join(f"Node {at}:\n{node.log_tail()}" for at, node in self.nodes.items())

    def start(self, *ids: int) -> None:
        """Those named, or all. A node is ready only with a quorum, so all are launched first."""
        for node in ids or self.nodes:
            self.nodes[node].launch()
        for node in ids or self.nodes:
            self.nodes[node].wait_until_ready(PATIENCE_S)

    def kill(self, *ids: int) -> None:
        """At once: none has time to notice the death of another."""
        for node in ids:
            self.nodes[node].kill(wait=False)
        for node in ids:
            self.nodes[node].kill()

    def wait_until(
        self, what: str, holds: Callable[[Partition], bool], among: Iterable[int] = NODE_IDS
    ) -> View:
        """Until these nodes list each other, and each says that it holds of every partition."""
        asked = set(among)
        objection = ""

        def agreed() -> View | None:
            nonlocal objection
            for node in asked:
                self.nodes[node].check_running()
                view = view_from(self.nodes[node].address)
                if view is None or not asked <= view.brokers:
                    objection = f"node {node} lists the brokers {view and view.brokers}"
                    return None
                if wrong := [it for it in view.partitions.items() if not holds(it[1])]:
                    objection = f"node {node} has {len(wrong)} partitions like {wrong[0]}"
                    return None
            return view

        try:
            return wait_for(what, agreed, PATIENCE_S, interval=0.1)
        except Failure as failure:
            raise Failure(f"{failure}; {objection}") from None

    def wait_until_in_sync(self) -> View:
        return self.wait_until("every replica to be in sync", is_in_sync)

    def wait_until_at_rest(self) -> View:
        return self.wait_until("full in-sync sets under the preferred leaders", is_at_rest)

    def replace(self, node: int) -> None:
        """Kills a node, and waits until others lead."""
        self.kill(node)
        others = set(self.nodes) - {node}
        self.wait_until(f"node {node} to be replaced", lambda it: it.leader in others, others)

    def fail_over(self, node: int) -> tuple[float, float]:
        """Kills a node, and starts it once others have led a while. Returns those two times."""
        killed = time.time()
        self.replace(node)
        time.sleep(1)
        restarted = time.time()
        self.start(node)
        return killed, restarted


def ringmill_cluster(
    binary: Path,
    directory: Path,
    places: Mapping[int, Place],
    settings: Mapping[str, object],
    flags_of: Callable[[int], Sequence[object]] = lambda _: (),
) -> Cluster:
    seeds = ",".join(place.cluster for place in places.values())
    chosen = {**SETTINGS, **settings}
    common = [part for key, value in chosen.items() for part in ("--set", f"{key}={value}")]

    def node(at: int, place: Place) -> Ringmill:
        flags = ("--node-id", at, "--cluster-listen", place.cluster, "--seeds", seeds, *common)
        home, listen = directory / f"node-{at}", (place.kafka, place.http)
        return Ringmill(binary, home, (*flags, *flags_of(at)), place.wrapper, listen)

    return Cluster({at: node(at, place) for at, place in places.items()})


def kafka_cluster(
    directory: Path,
    places: Mapping[int, Place],
    settings: Mapping[str, object] = {},
    jvm_flags: Sequence[str] = JVM_FLAGS,
) -> Cluster:
    common = {
        "controller.quorum.voters": ",".join(f"{at}@{it.cluster}" for at, it in places.items()),
        "offsets.topic.replication.factor": len(places),
        "transaction.state.log.replication.factor": len(places),
        "transaction.state.log.min.isr": len(places) // 2 + 1,
        # ringmill's default.
        "min.insync.replicas": len(places) // 2 + 1,
        **SETTINGS,
        **settings,
    }

    def node(at: int, place: Place) -> Kafka:
        home, listen = directory / f"node-{at}", (place.kafka, place.cluster)
        return Kafka(home, common | {"node.id": at}, jvm_flags, place.wrapper, listen)

    return Cluster({at: node(at, place) for at, place in places.items()})
