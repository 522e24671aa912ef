"""Records as JSON, for clients in other languages. Bytes are base64."""

from base64 import b64decode, b64encode
from collections.abc import Iterable
from typing import Any

from harness.protocol.records import Record


def encode(data: bytes | None) -> str | None:
    return None if data is None else b64encode(data).decode()


def decode(text: str | None) -> bytes | None:
    return None if text is None else b64decode(text)


def to_json(records: Iterable[Record]) -> list[dict[str, object]]:
    return [
        {
            "partition": record.partition,
            "key": encode(record.key),
            "value": encode(record.value),
            "headers": [{"key": k, "value": encode(v)} for k, v in record.headers],
        }
        for record in records
    ]


def from_json(items: Iterable[Any]) -> list[Record]:
    return [
        Record(
            item["partition"],
            item["offset"],
            decode(item["key"]),
            decode(item["value"]),
            tuple((header["key"], decode(header["value"])) for header in item["headers"]),
        )
        for item in items
    ]
