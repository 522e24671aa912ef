"""Encodes Kafka's requests by hand, for what a client library would hide or refuse."""

import struct

PRODUCE, FETCH, METADATA, OFFSET_COMMIT, FIND_COORDINATOR = 0, 1, 3, 8, 10
API_VERSIONS, CREATE_TOPICS, DELETE_TOPICS, INIT_PRODUCER_ID = 18, 19, 20, 22


def encode_string(text: str | None) -> bytes:
    if text is None:
        return struct.pack(">h", -1)
    data = text.encode()
    return struct.pack(">h", len(data)) + data


def encode_frame(*parts: bytes) -> bytes:
    return struct.pack(">i", sum(map(len, parts))) + b"".join(parts)


def encode_request(api_key: int, version: int, *body: bytes, client_id: str | None = None) -> bytes:
    """The correlation id is always 0, so that equal requests have equal responses."""
    return encode_frame(struct.pack(">hhi", api_key, version, 0), encode_string(client_id), *body)
