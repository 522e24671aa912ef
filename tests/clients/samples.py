"""Records to send. Each carries the offset it should get in an empty partition."""

import random
from collections.abc import Iterable

from harness.protocol.records import Record

# Clients send a batch as it is when compression would not shrink it. Any batch of the records
# below that is larger than this does shrink.
INCOMPRESSIBLE_BYTES_MAX = 256

# Every byte but kcat's two delimiters.
BINARY = bytes(byte for byte in range(256) if byte not in b"\x1e\x1f")


def numbered(offsets: Iterable[int], partition: int = 0) -> list[Record]:
    return [
        Record(partition, offset, f"key-{offset}".encode(), f"value {offset:06} ".encode() * 40)
        for offset in offsets
    ]


def varied(partitions: int, every_null: bool = True) -> list[Record]:
    """Keys, headers, nulls, empties and binary values, from no bytes to 200 KB."""
    rng = random.Random(1)
    # KafkaJS keeps headers of one name together.
    headers = (("trace", b"abc"), ("trace", b""), ("clé", "värde".encode()))
    null_header = (("flag", None),) if every_null else ()
    records = []
    for partition in range(partitions):
        contents: list[tuple[bytes | None, bytes | None]] = [
            (f"ключ-{n}".encode(), bytes(rng.choices(BINARY, k=20)) * rng.randint(30, 200))
            for n in range(40)
        ]
        contents += [(None, b"no key " * 80), (b"tombstone", None)]
        contents += [(None, None)] if every_null else []
        contents += [(BINARY, BINARY * 800), (b"", b"")]
        records += [
            Record(partition, offset, key, value, headers + null_header if offset < 10 else ())
            for offset, (key, value) in enumerate(contents)
        ]
    return records


def by_partition(records: Iterable[Record]) -> list[Record]:
    """Keeps the order within each partition."""
    return sorted(records, key=lambda record: record.partition)
