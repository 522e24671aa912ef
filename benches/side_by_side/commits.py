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

from harness.errors import Failure
from harness.net.sockets import connect
from harness.protocol.wire import OFFSET_COMMIT, encode_frame, encode_request, encode_string

VERSION = 7
WINDOW = 64
TIMEOUT_S = 60


def one_partition(topic: str) -> bytes:
    """An array of one topic, and in it an array of partition 0."""
    return struct.pack(">i", 1) + encode_string(topic) + struct.pack(">ii", 1, 0)


def request(group: str, topic: str, offset: int) -> bytes:
    no_member = struct.pack(">ihh", -1, 0, -1)
    commit = struct.pack(">qi", offset, -1) + encode_string("")
    body = (encode_string(group), no_member, one_partition(topic), commit)
    return encode_request(OFFSET_COMMIT, VERSION, *body, client_id="bench")


def success(topic: str) -> bytes:
    return encode_frame(struct.pack(">ii", 0, 0), one_partition(topic), struct.pack(">h", 0))


def connect_nodelay(address: str) -> socket.socket:
    connection = connect(address, TIMEOUT_S)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def expect(connection: socket.socket, replies: bytes) -> None:
    received = b""
    while len(received) < len(replies) and (data := connection.recv(len(replies) - len(received))):
        received += data
    if received != replies:
        raise Failure(f"a commit was refused; the replies ended with {received[-40:].hex()!r}")


def commit_once(address: str, topic: str, groups: Sequence[str]) -> None:
    with connect_nodelay(address) as connection:
        for group in groups:
            connection.sendall(request(group, topic, 1))
            expect(connection, success(topic))


def commit_for(address: str, topic: str, groups: Sequence[str], seconds: float) -> int:
    """Returns how many were committed, once those in flight at the end are answered too."""
    replies = success(topic) * WINDOW
    with ExitStack() as cleanup:
        selector = cleanup.enter_context(selectors.DefaultSelector())
        for group in groups:
            connection = cleanup.enter_context(connect_nodelay(address))
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, len(replies))
            window = b"".join(request(group, topic, offset) for offset in range(WINDOW))
            selector.register(connection, selectors.EVENT_READ, window)
            connection.sendall(2 * window)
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
