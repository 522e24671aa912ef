"""Puts the output of many processes in the order in which it was written.

Each writes to a datagram socket, and all of those lead to one queue in the kernel. A line whose
write returned before another's began is ahead of it, however late this process reads them. So
programs need no clock of their own, and kcat has none.
"""

import socket
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from queue import SimpleQueue

from groups.history import Event

DATAGRAM_BYTES_MAX = 1 << 16


def unix_socket() -> socket.socket:
    end = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    # The kernel picks a free name.
    end.bind("")
    return end


class Timeline:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self._inbox = unix_socket()
        self._writers: dict[bytes, tuple[str, Callable[[str], str | None]]] = {}
        self._sockets = [self._inbox]
        self._events: SimpleQueue[Event] = SimpleQueue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def writer(self, member: str, translate: Callable[[str], str | None] = str) -> socket.socket:
        """Lines written here become `member`'s events, unless `translate` gives None."""
        end = unix_socket()
        end.connect(self._inbox.getsockname())
        self._writers[end.getsockname()] = member, translate
        self._sockets.append(end)
        return end

    def take(self) -> list[Event]:
        return [self._events.get() for _ in range(self._events.qsize())]

    def close(self) -> None:
        self._inbox.shutdown(socket.SHUT_RD)
        self._reader.join()
        for end in self._sockets:
            end.close()

    def _read(self) -> None:
        unfinished: dict[bytes, bytes] = defaultdict(bytes)
        while True:
            data, sender = self._inbox.recvfrom(DATAGRAM_BYTES_MAX)
            if not sender:
                return
            if sender not in self._writers:
                continue
            member, translate = self._writers[sender]
            *lines, unfinished[sender] = (unfinished[sender] + data).split(b"\n")
            for line in lines:
                if text := translate(line.decode(errors="replace")):
                    self._events.put(Event(time.monotonic() - self._began, member, text))
