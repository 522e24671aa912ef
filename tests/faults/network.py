"""A network namespace for each node, on a bridge in a namespace of this process's own."""

import ctypes
import os
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness.brokers.addresses import NODE_IDS, NodeAddresses
from harness.errors import Failure
from harness.net.namespace import hold_namespace

CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
# This process and loadgen, beside the node ids.
CLIENTS = 254
KAFKA_PORT, CLUSTER_PORT, HTTP_PORT = 9092, 9093, 8082
# Frames sent to it vanish, and the sender is not told.
UNUSED_MAC = "02:00:00:00:00:00"
PROBE = "ip link add name hub type bridge && ip link add name a type veth peer name b"


class Unavailable(Exception):
    """This machine does not allow the namespaces."""


def host(member: int) -> str:
    return f"10.77.0.{member}"


def enter_new_namespace() -> None:
    """For good. It is tried in a child first, since some systems allow only half of it."""
    reason = ""
    for options in ([], ["--map-root-user"]):
        command = ["unshare", "--net", *options, "sh", "-c", PROBE]
        probe = subprocess.run(command, capture_output=True, text=True, check=False)
        if probe.returncode == 0:
            return unshare(as_new_user=bool(options))
        reason = probe.stderr.strip()
    raise Unavailable(reason)


def unshare(as_new_user: bool) -> None:
    maps = {"setgroups": "deny", "uid_map": f"0 {os.getuid()} 1", "gid_map": f"0 {os.getgid()} 1"}
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET | CLONE_NEWUSER * as_new_user):
        raise Unavailable(os.strerror(ctypes.get_errno()))
    if as_new_user:
        for name, text in maps.items():
            Path("/proc/self", name).write_text(text)


class Network:
    def __init__(self, cleanup: ExitStack) -> None:
        enter_new_namespace()
        self._wrappers: dict[int, Sequence[str]] = {CLIENTS: ()}
        self._ip(CLIENTS, "link add name eth0 type bridge")
        for node in NODE_IDS:
            pid = cleanup.enter_context(hold_namespace())
            self._wrappers[node] = ("nsenter", f"--net=/proc/{pid}/ns/net")
            self._ip(CLIENTS, f"link add name to{node} type veth peer name eth0 netns {pid}")
            self._ip(CLIENTS, f"link set dev to{node} master eth0 up")
        for member in self._wrappers:
            self._ip(member, f"address add {host(member)}/24 dev eth0")
            self._ip(member, "link set dev eth0 up")
            self._ip(member, "link set dev lo up")

    def addresses(self) -> dict[int, NodeAddresses]:
        def of_node(node: int) -> NodeAddresses:
            kafka, cluster, http = (
                f"{host(node)}:{port}" for port in (KAFKA_PORT, CLUSTER_PORT, HTTP_PORT)
            )
            return NodeAddresses(kafka, cluster, http, self._wrappers[node])

        return {node: of_node(node) for node in NODE_IDS}

    @contextmanager
    def dropping(self, directions: Iterable[tuple[int, int]]) -> Iterator[None]:
        """Loses every packet from the first of each pair to the second."""
        with ExitStack() as repairs:
            for source, sink in directions:
                self._ip(source, f"neighbour replace {host(sink)} dev eth0 lladdr {UNUSED_MAC}")
                repairs.callback(self._ip, source, f"neighbour delete {host(sink)} dev eth0")
            yield

    @contextmanager
    def blocking_connections(self, source: int, sink: int) -> Iterator[None]:
        """Breaks the connections that `source` makes to `sink`, and not those the other way."""
        rule = f"to {host(sink)} ipproto 6 dport {CLUSTER_PORT} blackhole"
        self._ip(source, f"rule add {rule}")
        try:
            yield
        finally:
            self._ip(source, f"rule delete {rule}")

    def _ip(self, member: int, arguments: str) -> None:
        command = [*self._wrappers[member], "ip", *arguments.split()]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise Failure(f"`ip {arguments}` failed: {done.stderr.strip()}")
