"""kcat, on the system's librdkafka, which is usually much older than confluent-kafka's."""

import io
import subprocess
from collections.abc import Sequence
from itertools import groupby

from drivers import Isolation
from harness.process.command import map_str
from harness.protocol.records import Record
from harness.wait import TIMEOUT_S

# Neither byte may occur in a key or value.
AFTER_KEY, AFTER_RECORD = "\x1f", "\x1e"


def kcat(address: str, *arguments: object, stdin: bytes = b"") -> bytes:
    command = map_str(["kcat", "-b", address, *arguments])
    return subprocess.run(
        command, input=stdin, stdout=subprocess.PIPE, timeout=TIMEOUT_S, check=True
    ).stdout


def flags_for(record: Record) -> list[str]:
    """What kcat takes for a whole run and not for each record."""
    flags = ["-p", str(record.partition)]
    for name, value in record.headers:
        flags += ["-H", name if value is None else f"{name}={value.decode()}"]
    # -Z sends what is empty as null.
    return flags if b"" in (record.key, record.value) else [*flags, "-Z"]


def parse_headers(text: bytes) -> tuple[tuple[str, bytes | None], ...]:
    pairs = (header.split(b"=", 1) for header in text.split(b",") if header)
    return tuple((name.decode(), None if value == b"NULL" else value) for name, value in pairs)


class Kcat:
    sends_every_null = True

    def produce(self, address: str, topic: str, records: Sequence[Record], codec: str) -> None:
        for flags, run in groupby(records, flags_for):
            lines = b"".join(
                (r.key or b"") + AFTER_KEY.encode() + (r.value or b"") + AFTER_RECORD.encode()
                for r in run
            )
            delimiters = ("-K", AFTER_KEY, "-D", AFTER_RECORD)
            kcat(address, "-P", "-t", topic, "-z", codec, *delimiters, *flags, stdin=lines)

    def consume(
        self, address: str, topic: str, partitions: int, isolation: Isolation = "read_committed"
    ) -> list[Record]:
        arguments = ("-C", "-t", topic, "-o", "beginning", "-e", "-q", "-X", "check.crcs=true")
        level = f"-Xisolation.level={isolation}"
        output = io.BytesIO(kcat(address, *arguments, level, "-f", r"%p %o %K %S %h\n%k%s"))
        records = []
        while line := output.readline():
            *numbers, headers = line.removesuffix(b"\n").split(b" ", 4)
            partition, offset, *sizes = map(int, numbers)
            key, value = (None if size < 0 else output.read(size) for size in sizes)
            records.append(Record(partition, offset, key, value, parse_headers(headers)))
        return records
