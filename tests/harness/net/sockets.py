"""TCP ports and connections."""

import errno
import random
import socket
from collections import deque

# Below the ports that the kernel gives to outgoing connections, which could take one at any time.
PORTS = range(12_000, 32_000)
# An abstract socket for each port keeps other test processes from choosing it.
_reservations: deque[socket.socket] = deque(maxlen=200)


def free_ports(count: int, host: str = "127.0.0.1") -> list[int]:
    ports: list[int] = []
    while len(ports) < count:
        port, reservation = random.SystemRandom().choice(PORTS), socket.socket(socket.AF_UNIX)
        try:
            reservation.bind(f"\0ringmill-test-port-{port}")
            socket.create_server((host, port)).close()
        except OSError as error:
            reservation.close()
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            if len(_reservations) == _reservations.maxlen:
                _reservations.popleft().close()
            _reservations.append(reservation)
            ports.append(port)
    return ports


def free_addresses(count: int, host: str = "127.0.0.1") -> list[str]:
    return [f"{host}:{port}" for port in free_ports(count, host)]


def split_address(address: str) -> tuple[str, int]:
    host, port = address.rsplit(":", 1)
    return host, int(port)


def connect(address: str, timeout_s: float | None = None) -> socket.socket:
    return socket.create_connection(split_address(address), timeout_s)
