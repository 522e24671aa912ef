"""Moves from Kafka to ringmill with the MirrorMaker configuration in `docs/migrating.md`."""

import re
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource  # type: ignore[attr-defined]

from drivers.confluent import Confluent
from harness.brokers.kafka import Kafka
from harness.net.sockets import free_ports
from harness.paths import ROOT
from harness.process.application import Application
from harness.process.jvm import SHORT_LIVED
from harness.protocol.confluent import create_topic
from harness.protocol.records import Record
from harness.wait import TIMEOUT_S
from samples import by_partition, numbered, varied
from transactions import Settings
from transactions.offsets import OffsetReader, retry
from transactions.producers import ConfluentProducer

PARTITIONS = 2
RETENTION_MS = "86400000"
HINTS = {"index.interval.bytes": "1024", "compression.gzip.level": "3", "preallocate": "true"}
KAFKA_SETTINGS = {"offsets.topic.num.partitions": 1, "transaction.state.log.num.partitions": 1}


def configuration(addresses: dict[str, str]) -> str:
    [text] = re.findall(r"(?s)```properties\n(.*?)```", (ROOT / "docs/migrating.md").read_text())
    for example, address in addresses.items():
        assert example in text
        text = text.replace(example, address)
    return str(text)


def contents(records: list[Record]) -> list[Record]:
    """Offsets differ between the clusters."""
    return [replace(record, offset=0) for record in by_partition(records)]


def write_aborted(address: str, topic: str) -> None:
    with closing(ConfluentProducer(Settings(address, topic, "", 60_000))) as producer:
        producer.step("init")
        producer.step("begin")
        producer.step("send", 0, "aborted")
        producer.step("abort")
    OffsetReader(address).await_markers(topic, PARTITIONS)


def commit(address: str, group: str, topic: str, offsets: list[int]) -> None:
    with closing(Consumer({"bootstrap.servers": address, "group.id": group})) as consumer:
        positions = [TopicPartition(topic, p, offset) for p, offset in enumerate(offsets)]
        retry("a commit", lambda: consumer.commit(offsets=positions, asynchronous=False))


@pytest.mark.timeout(600)
def test_mirror_maker_moves_records_settings_and_offsets(address: str, tmp_path: Path) -> None:
    client, new = Confluent(), OffsetReader(address)

    def unread(group: str) -> list[Record] | None:
        """What the group would read from ringmill."""
        offsets = new.offsets(group, "orders")
        if len(offsets) < PARTITIONS:
            return None
        records = client.consume(address, "orders", PARTITIONS)
        return contents([r for r in records if r.offset >= offsets[r.partition]])

    def has_copied() -> bool:
        if "orders" not in admin.list_topics(timeout=TIMEOUT_S).topics:
            return False
        return len(client.consume(address, "orders", PARTITIONS)) >= len(sent)

    admin = AdminClient({"bootstrap.servers": address})
    settings = tmp_path / "mm2.properties"
    main_class = "org.apache.kafka.connect.mirror.MirrorMaker"
    with (
        Kafka(tmp_path / "kafka", KAFKA_SETTINGS, SHORT_LIVED) as kafka,
        Application(tmp_path / "mirror", main_class, settings, "--clusters", "ringmill") as mirror,
    ):
        kafka.start()
        old = OffsetReader(kafka.address)
        create_topic(kafka.address, "orders", PARTITIONS, {"retention.ms": RETENTION_MS} | HINTS)
        # Kafka lists a partition before it can take records.
        old.ends("orders", PARTITIONS)
        sent = varied(PARTITIONS)
        client.produce(kafka.address, "orders", sent, "none")
        write_aborted(kafka.address, "orders")
        for group in ("billing", "behind"):
            commit(kafka.address, group, "orders", [20] * PARTITIONS)

        addresses = {
            "old-broker:9092": kafka.address,
            "new-broker:9092": address,
            "localhost:8083": f"127.0.0.1:{free_ports(1)[0]}",
        }
        settings.write_text(configuration(addresses))
        mirror.launch()
        mirror.wait_for("the records that were there", has_copied)

        ends = old.ends("orders", PARTITIONS)
        later = [r for p, end in enumerate(ends) for r in numbered(range(end, end + 30), p)]
        client.produce(kafka.address, "orders", later, "none")
        sent += later
        commit(kafka.address, "behind", "orders", [end + 10 for end in ends])
        commit(kafka.address, "billing", "orders", old.ends("orders", PARTITIONS))
        mirror.wait_for("the later records", has_copied)
        mirror.wait_for("billing's offsets", lambda: unread("billing") == [])
        mirror.wait_for("the offsets of a group that is behind", lambda: unread("behind"))
        mirror.stop()

        assert contents(client.consume(address, "orders", PARTITIONS)) == contents(sent)
        # It may read some records again, but must miss none.
        again = unread("behind") or []
        owed = [r for r in later if r.offset >= ends[r.partition] + 10]
        assert all(record in again for record in contents(owed))
        topic = ConfigResource("topic", "orders")
        described = admin.describe_configs([topic])[topic].result(TIMEOUT_S)
        assert described["retention.ms"].value == RETENTION_MS
        assert {name: described[name].value for name in HINTS} == HINTS
        on_kafka = AdminClient({"bootstrap.servers": kafka.address}).list_topics(timeout=TIMEOUT_S)
        assert set(on_kafka.topics) == {"orders", "__consumer_offsets", "__transaction_state"}
