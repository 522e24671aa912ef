"""Reads batch headers from a stopped broker's segments, sharing no code with the broker."""

import struct
from dataclasses import dataclass
from pathlib import Path

# In the order of their ids.
CODECS = ("none", "gzip", "snappy", "lz4", "zstd")

# Base offset, length, magic, attributes, producer id, producer epoch, record count.
HEADER = struct.Struct(">qi4xb4xh20xqh4xi")
UNCOUNTED_BYTES = 12


@dataclass(frozen=True)
class Batch:
    base_offset: int
    size: int
    codec: str
    producer: tuple[int, int]
    records: int


def segment_files(data_dir: Path, topic: str, partition: int) -> list[Path]:
    return sorted((data_dir / f"{topic}-{partition}").glob("*.log"))


def stored_batches(data_dir: Path, topic: str, partition: int) -> list[Batch]:
    """Fails unless each file holds whole v2 batches and nothing else."""
    batches = []
    for path in segment_files(data_dir, topic, partition):
        content = path.read_bytes()
        position = 0
        while position < len(content):
            offset, length, magic, attributes, producer_id, epoch, records = HEADER.unpack_from(
                content, position
            )
            size = UNCOUNTED_BYTES + length
            if magic != 2 or not HEADER.size <= size <= len(content) - position:
                raise ValueError(f"{path} has no whole batch at byte {position}")
            codec = CODECS[attributes & 7]
            batches.append(Batch(offset, size, codec, (producer_id, epoch), records))
            position += size
    return batches
