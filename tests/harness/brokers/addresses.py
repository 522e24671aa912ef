"""Where the nodes of a cluster listen."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.net.sockets import free_addresses

NODE_IDS = (1, 2, 3)


@dataclass(frozen=True)
class NodeAddresses:
    """They outlast a restart."""

    kafka: str
    cluster: str
    http: str
    # A command that runs the node there.
    wrapper: Sequence[object] = ()


def loopback_addresses(nodes: Sequence[int] = NODE_IDS) -> dict[int, NodeAddresses]:
    """Not on 127.0.0.1, where an outgoing connection could take the port of a stopped node."""
    return {node: NodeAddresses(*free_addresses(3, f"127.0.0.{node + 1}")) for node in nodes}
