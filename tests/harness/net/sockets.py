"""TCP ports and connections."""

import socket
from contextlib import ExitStack


def free_ports(count: int, host: str = "127.0.0.1") -> list[int]:
    with ExitStack() as held:
        listeners = [held.enter_context(socket.create_server((host, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def free_addresses(count: int, host: str = "127.0.0.1") -> list[str]:
    return [f"{host}:{port}" for port in free_ports(count, host)]


def split_address(address: str) -> tuple[str, int]:
    host, port = address.rsplit(":", 1)
    return host, int(port)


def connect(address: str, timeout_s: float | None = None) -> socket.socket:
    return socket.create_connection(split_address(address), timeout_s)
