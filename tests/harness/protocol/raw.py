"""Requests built by hand and sent in bulk, for loads that a client library would slow down."""

import socket
import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from kafka.record.util import calc_crc32c

from harness.errors import Failure
from harness.protocol.wire import FETCH, PRODUCE, encode_request, encode_string

REQUEST_TIMEOUT_MS = 60_000
ONE_EMPTY_RECORD = bytes([12, 0, 0, 0, 1, 1, 0])


def encode_batch(
    records: bytes, codec: int = 0, producer: int = -1, sequence: int = -1, time_ms: int = 0
) -> bytes:
    """It claims to hold one record."""
    epoch = -1 if producer < 0 else 0
    header = struct.pack(">hiqqqhii", codec, 0, time_ms, time_ms, producer, epoch, sequence, 1)
    checked = header + records
    return struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, calc_crc32c(checked)) + checked


def produce(topic: str, partitions: Sequence[int], batch: bytes) -> bytes:
    """The same batch for each partition."""
    head = struct.pack(">hhii", -1, -1, REQUEST_TIMEOUT_MS, 1) + encode_string(topic)
    each = (struct.pack(">ii", partition, len(batch)) + batch for partition in partitions)
    return encode_request(PRODUCE, 7, head, struct.pack(">i", len(partitions)), *each)


def produced_offsets(topic: str, response: bytes) -> list[int]:
    """Fails if any partition did."""
    results = response[8 + len(encode_string(topic)) + 4 : -4]
    offsets = []
    for partition, error, offset, _, _ in struct.iter_unpack(">ihqqq", results):
        if error:
            raise Failure(f"partition {partition} of {topic} answered with error {error}")
        offsets.append(offset)
    return offsets


def fetch(topic: str, partition: int, offset: int, bytes_max: int) -> bytes:
    head = struct.pack(">iiiibi", -1, 0, 1, bytes_max, 0, 1) + encode_string(topic)
    return encode_request(FETCH, 4, head, struct.pack(">iiqi", 1, partition, offset, bytes_max))


def fetched_batches(topic: str, response: bytes) -> Iterator[tuple[int, int]]:
    """The size of each whole batch, and the offset that follows it."""
    at = 12 + len(encode_string(topic)) + 4
    if error := struct.unpack_from(">ih", response, at)[1]:
        raise Failure(f"a fetch from {topic} failed with error {error}")
    at += 30
    while at + 27 <= len(response):
        offset, length, last_delta = struct.unpack_from(">qi11xi", response, at)
        if (at := at + 12 + length) <= len(response):
            yield 12 + length, offset + last_delta + 1


def receive(connection: socket.socket) -> bytes:
    def exactly(size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (more := connection.recv(size - len(data))):
                raise Failure("the broker closed the connection")
            data += more
        return bytes(data)

    return exactly(int.from_bytes(exactly(4)))


def exchange(connections: Sequence[socket.socket], requests: Iterable[bytes]) -> Iterator[bytes]:
    """The responses in order, with one request in flight on each connection."""
    remaining = iter(requests)
    while sent := list(zip(connections, islice(remaining, len(connections)), strict=False)):
        for connection, request in sent:
            connection.sendall(request)
        yield from (receive(connection) for connection, _ in sent)
