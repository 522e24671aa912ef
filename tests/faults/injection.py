"""The faults that `random` draws from. Each is undone before it returns."""

import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from faults.network import CLIENTS, Network
from harness.brokers.cluster import Cluster


@dataclass(frozen=True)
class Fault:
    cluster: Cluster
    victim: int
    # The other two, in a random order.
    others: tuple[int, ...]
    seconds: float

    def hold(self) -> None:
        time.sleep(self.seconds)


def kill(fault: Fault, *also: int) -> None:
    fault.cluster.kill(fault.victim, *also)
    fault.hold()
    fault.cluster.start(fault.victim, *also)


def freeze(fault: Fault) -> None:
    node = fault.cluster.nodes[fault.victim]
    node.signal(signal.SIGSTOP)
    fault.hold()
    node.signal(signal.SIGCONT)


def restart(fault: Fault) -> None:
    fault.cluster.nodes[fault.victim].stop()
    fault.cluster.start(fault.victim)


def wipe(fault: Fault) -> None:
    """A lost disk is survivable only while the others have everything."""
    fault.cluster.wait_until_in_sync()
    fault.cluster.kill(fault.victim)
    fault.cluster.nodes[fault.victim].wipe()
    fault.cluster.start(fault.victim)
    fault.cluster.wait_until_in_sync()


def disconnect(network: Network, fault: Fault, *peers: int) -> None:
    outward = [(fault.victim, peer) for peer in peers]
    with network.dropping(outward + [(peer, victim) for victim, peer in outward]):
        fault.hold()


def drop_outbound(network: Network, fault: Fault) -> None:
    with network.dropping((fault.victim, peer) for peer in fault.others):
        fault.hold()


def drop_inbound(network: Network, fault: Fault) -> None:
    with network.dropping((peer, fault.victim) for peer in fault.others):
        fault.hold()


def block_connections(network: Network, fault: Fault) -> None:
    with network.blocking_connections(fault.victim, fault.others[0]):
        fault.hold()


ON_PROCESSES: dict[str, Callable[[Fault], None]] = {
    "kill": kill,
    "kill-two": lambda fault: kill(fault, fault.others[0]),
    "kill-all": lambda fault: kill(fault, *fault.others),
    "freeze": freeze,
    "restart": restart,
    "wipe": wipe,
}
# Clients still reach every node, except in `unplug`.
ON_THE_NETWORK: dict[str, Callable[[Network, Fault], None]] = {
    "isolate": lambda network, fault: disconnect(network, fault, *fault.others),
    "unplug": lambda network, fault: disconnect(network, fault, *fault.others, CLIENTS),
    "cut-pair": lambda network, fault: disconnect(network, fault, fault.others[0]),
    "mute": drop_outbound,
    "deafen": drop_inbound,
    "one-way": block_connections,
}


def available(network: Network | None) -> dict[str, Callable[[Fault], None]]:
    if network is None:
        return ON_PROCESSES
    return ON_PROCESSES | {
        name: partial(inject, network) for name, inject in ON_THE_NETWORK.items()
    }
