"""A record, as any client sends or reads it."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Record:
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    headers: tuple[tuple[str, bytes | None], ...] = ()


def check_offsets(records: Sequence[Record], acknowledged: Sequence[int | None]) -> None:
    expected = [record.offset for record in records]
    if list(acknowledged) != expected:
        raise AssertionError(f"acknowledged at offsets {acknowledged}, not {expected}")
