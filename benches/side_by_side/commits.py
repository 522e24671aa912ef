"""Commits offsets as fast as a broker takes them, from frames made beforehand.

Each connection is a group with no members. It keeps two windows of requests in flight, and the
kernel wakes this process only for a whole window of replies, so Python is not the limit.
"""

import selectors
import socket
import struct
import time
from collections.abc import Sequence
from contextlib import ExitStack

from harness.process import Failure

OFFSET_COMMIT, VERSION = 8, 7
WINDOW = 64
TIMEOUT_S = 60


def string(text: str) -> bytes:
    return struct.pack(">h", len(text)) + text.encode()


def frame(*parts: bytes) -> bytes:
    return struct.pack(">i", sum(map(len, parts))) + b"".join(parts)


def one_partition(topic: str) -> bytes:
    """An array of one topic, and in it an array of partition 0."""
    return struct.pack(">i", 1) + string(topic) + struct.pack(">ii", 1, 0)


def request(group: str, topic: str, offset: int) -> bytes:
    header = struct.pack(">hhi", OFFSET_COMMIT, VERSION, 0) + string("bench")
    no_member = struct.pack(">ihh", -1, 0, -1)
    commit = struct.pack(">qi", offset, -1) + string("")
    return frame(header, string(group), no_member, one_partition(topic), commit)


def success(topic: str) -> bytes:
    return frame(struct.pack(">ii", 0, 0), one_partition(topic), struct.pack(">h", 0))


def connect(address: str) -> socket.socket:
    host, port = address.rsplit(":", 1)
    link = socket.create_connection((host, int(port)), TIMEOUT_S)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link


def expect(link: socket.socket, replies: bytes) -> None:
    received = b""
    while len(received) < len(replies) and (data := link.recv(len(replies) - len(received))):
        received += data
    if received != replies:
        raise Failure(f"a commit was refused; the replies ended with {received[-40:].hex()!r}")


def commit_once(address: str, topic: str, groups: Sequence[str]) -> None:
    with connect(address) as link:
        for group in groups:
            link.sendall(request(group, topic, 1))
            expect(link, success(topic))


def commit_for(address: str, topic: str, groups: Sequence[str], seconds: float) -> int:
    """Returns how many were committed, once those in flight at the end are answered too."""
    replies = success(topic) * WINDOW
    with ExitStack() as cleanup:
        selector = cleanup.enter_context(selectors.DefaultSelector())
        for group in groups:
            link = cleanup.enter_context(connect(address))
            link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, len(replies))
            window = b"".join(request(group, topic, offset) for offset in range(WINDOW))
            selector.register(link, selectors.EVENT_READ, window)
            link.sendall(2 * window)
        sent, answered = 2 * len(groups), 0
        deadline = time.monotonic() + seconds
        while answered < sent:
            if not (ready := selector.select(TIMEOUT_S)):
                raise Failure(f"no window of commits was answered in {TIMEOUT_S} s")
            for key, _ in ready:
                assert isinstance(key.fileobj, socket.socket)
                expect(key.fileobj, replies)
                answered += 1
                if time.monotonic() < deadline:
                    key.fileobj.sendall(key.data)
                    sent += 1
    return answered * WINDOW
