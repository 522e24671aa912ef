"""What a client writes, it reads back, and the segments hold it in the right codec."""

from dataclasses import replace
from pathlib import Path

import pytest

from conftest import Brokers
from drivers import CODECS_OF, Client
from drivers.kcat import kcat
from harness.brokers.ringmill import Ringmill
from harness.paths import ROOT, broker_binary
from harness.protocol.confluent import create_topic
from harness.protocol.records import Record
from harness.protocol.segments import CODECS, stored_batches
from samples import INCOMPRESSIBLE_BYTES_MAX, by_partition, varied

# Enough for every shard to own one.
PARTITIONS = 4


def as_read_by(name: str, records: list[Record]) -> list[Record]:
    """kafka-go's Reader gives null for an empty key, value or header."""

    def nulled(it: Record) -> Record:
        headers = tuple((key, value or None) for key, value in it.headers)
        return replace(it, key=it.key or None, value=it.value or None, headers=headers)

    return [nulled(it) for it in records] if name == "kafka_go" else records


def assert_stored(broker: Ringmill, topic: str, records: int, codec: str) -> None:
    broker.stop()
    batches = [b for p in range(PARTITIONS) for b in stored_batches(broker.data_dir, topic, p)]
    assert sum(batch.records for batch in batches) == records
    assert {batch.codec for batch in batches} <= {codec, "none"}
    assert {batch.codec for batch in batches if batch.size > INCOMPRESSIBLE_BYTES_MAX} == {codec}


@pytest.mark.parametrize("shards", [1, 2, 4], ids="{}_shards".format)
@pytest.mark.parametrize(
    ("name", "codec"), [(name, codec) for name, codecs in CODECS_OF.items() for codec in codecs]
)
def test_round_trip(
    brokers: Brokers, clients: dict[str, Client], name: str, codec: str, shards: int
) -> None:
    broker, client = brokers.start(shards=shards), clients[name]
    create_topic(broker.address, "events", PARTITIONS)
    records = varied(PARTITIONS, client.sends_every_null)

    client.produce(broker.address, "events", records, codec)

    read = client.consume(broker.address, "events", PARTITIONS)
    assert by_partition(read) == as_read_by(name, records)
    assert_stored(broker, "events", len(records), codec)


@pytest.mark.parametrize(
    ("sent", "stored"), list(zip(CODECS, CODECS[1:] + CODECS[:1], strict=True))
)
def test_everyone_reads_what_the_broker_recompressed(
    brokers: Brokers, clients: dict[str, Client], sent: str, stored: str
) -> None:
    broker = brokers.start()
    config = {"compression.type": "uncompressed" if stored == "none" else stored}
    create_topic(broker.address, "events", PARTITIONS, config)
    records = varied(PARTITIONS)

    clients["java"].produce(broker.address, "events", records, sent)

    for name, client in clients.items():
        if stored in CODECS_OF[name]:
            read = client.consume(broker.address, "events", PARTITIONS)
            assert by_partition(read) == as_read_by(name, records), name
    assert_stored(broker, "events", len(records), stored)


def test_a_text_file_comes_back_through_kcat_line_by_line(brokers: Brokers) -> None:
    # kcat sends no record for an empty line.
    text = (ROOT / "Cargo.lock").read_bytes().replace(b"\n\n", b"\n")
    broker = brokers.start()

    kcat(broker.address, "-P", "-t", "created-on-demand", stdin=text)

    assert kcat(broker.address, "-C", "-t", "created-on-demand", "-e", "-q") == text


def test_a_binary_file_comes_back_through_kcat_after_a_restart(
    brokers: Brokers, tmp_path: Path
) -> None:
    piece_bytes = 900_001
    with broker_binary().open("rb") as executable:
        content = executable.read(20 * piece_bytes)
    pieces = []
    for start in range(0, len(content), piece_bytes):
        pieces.append(tmp_path / f"piece-{start}")
        pieces[-1].write_bytes(content[start : start + piece_bytes])
    broker = brokers.start()

    def comes_back() -> bool:
        return kcat(broker.address, "-C", "-t", "file", "-e", "-q", "-D", "") == content

    kcat(broker.address, "-P", "-t", "file", *pieces)

    assert comes_back()
    broker.stop()
    broker.start()
    assert comes_back()
