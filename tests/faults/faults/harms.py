"""The faults that `random` draws from. Each is undone before it returns."""

import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from faults.network import CLIENTS, Network
from harness.cluster import Cluster


@dataclass(frozen=True)
class Blow:
    cluster: Cluster
    victim: int
    # The other two, in a random order.
    others: tuple[int, ...]
    seconds: float

    def hold(self) -> None:
        time.sleep(self.seconds)


def kill(blow: Blow, *also: int) -> None:
    blow.cluster.kill(blow.victim, *also)
    blow.hold()
    blow.cluster.start(blow.victim, *also)


def freeze(blow: Blow) -> None:
    node = blow.cluster.nodes[blow.victim]
    node.signal(signal.SIGSTOP)
    blow.hold()
    node.signal(signal.SIGCONT)


def restart(blow: Blow) -> None:
    blow.cluster.nodes[blow.victim].stop()
    blow.cluster.start(blow.victim)


def wipe(blow: Blow) -> None:
    """A lost disk is survivable only while the others have everything."""
    blow.cluster.wait_until_in_sync()
    blow.cluster.kill(blow.victim)
    blow.cluster.nodes[blow.victim].wipe()
    blow.cluster.start(blow.victim)
    blow.cluster.wait_until_in_sync()


def cut(network: Network, blow: Blow, *peers: int) -> None:
    outward = [(blow.victim, peer) for peer in peers]
    with network.dropping(outward + [(peer, victim) for victim, peer in outward]):
        blow.hold()


def mute(network: Network, blow: Blow) -> None:
    with network.dropping((blow.victim, peer) for peer in blow.others):
        blow.hold()


def deafen(network: Network, blow: Blow) -> None:
    with network.dropping((peer, blow.victim) for peer in blow.others):
        blow.hold()


def bar(network: Network, blow: Blow) -> None:
    with network.barring(blow.victim, blow.others[0]):
        blow.hold()


ON_PROCESSES: dict[str, Callable[[Blow], None]] = {
    "kill": kill,
    "kill-two": lambda blow: kill(blow, blow.others[0]),
    "kill-all": lambda blow: kill(blow, *blow.others),
    "freeze": freeze,
    "restart": restart,
    "wipe": wipe,
}
# Clients still reach every node, except in `unplug`.
ON_THE_NETWORK: dict[str, Callable[[Network, Blow], None]] = {
    "isolate": lambda network, blow: cut(network, blow, *blow.others),
    "unplug": lambda network, blow: cut(network, blow, *blow.others, CLIENTS),
    "cut-pair": lambda network, blow: cut(network, blow, blow.others[0]),
    "mute": mute,
    "deafen": deafen,
    "one-way": bar,
}


def available(network: Network | None) -> dict[str, Callable[[Blow], None]]:
    if network is None:
        return ON_PROCESSES
    return ON_PROCESSES | {name: partial(harm, network) for name, harm in ON_THE_NETWORK.items()}
