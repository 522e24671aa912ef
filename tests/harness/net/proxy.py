"""A TCP relay that keeps one address across broker restarts, and can lose replies."""

import socket
import threading
from contextlib import suppress

from harness.net.sockets import connect


class Proxy:
    def __init__(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        # While there is none, connections are closed at once.
        self.upstream: str | None = None
        self._clients: list[socket.socket] = []
        self._muted: set[socket.socket] = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def lose_replies(self) -> None:
        """Clients connected now hear nothing more. Their requests still arrive."""
        self._muted = set(self._clients)

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._clients.append(client)
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, suppress(OSError):
            if not (upstream := self.upstream):
                return
            with connect(upstream) as broker:
                replies = threading.Thread(target=self._relay, args=[broker, client], daemon=True)
                replies.start()
                self._relay(client, broker)
                replies.join()

    def _relay(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if sink not in self._muted:
                    sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
