"""Reading, retention and compaction across the disk and the store."""

import signal
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

from conftest import CLUSTER
from console.support import api
from drivers import Client
from drivers.java import Java
from harness.brokers.addresses import loopback_addresses
from harness.brokers.cluster import ringmill_cluster
from harness.brokers.stores import KEYS, Store
from harness.paths import broker_binary
from harness.protocol.confluent import create_topic
from harness.wait import TIMEOUT_S, wait_for
from tiering.support import (
    QUICK,
    START_MS,
    TIERED,
    Nodes,
    assert_has,
    cli,
    local_bytes,
    produce,
    read,
    run,
    status,
    until_next_point,
    until_only_remote,
    value,
)

SHORT_HISTORY = {"remote.restore.history.ms": 1000, "remote.upload.interval.ms": 250}


def test_clients_notice_nothing(nodes: Nodes, store: Store) -> None:
    node = nodes.start("node", store.settings())
    create_topic(node.address, "t", 1, TIERED)
    produce(node.address, "t", range(10_000))
    until_only_remote(node.address, "t")
    cli("topic", "alter", "t", "-c", "local.retention.ms=-1", "-b", node.address)
    produce(node.address, "t", range(10_000, 10_100))
    node.kill()
    node.start()
    assert api(node, "topics/t/consume?offset=5000&limit=1")["messages"][0]["offset"] == 5000
    assert_has(node.address, "t", range(10_100))
    with closing(Consumer({"bootstrap.servers": node.address, "group.id": "g"})) as consumer:
        for number in [0, 4321, 9999, 10_050]:
            asked = TopicPartition("t", 0, START_MS + 1000 * number - 1)
            assert consumer.offsets_for_times([asked], TIMEOUT_S)[0].offset == number

    cli("topic", "trim", "t", "--before", 7777, "--yes", "-b", node.address)
    node.kill()
    node.start()
    assert_has(node.address, "t", range(7777, 10_100))
    with pytest.raises(KafkaException, match="out of range"):
        read(node.address, "t", offset=7776)
    cli(
        "topic",
        "alter",
        "t",
        "-c",
        "local.retention.ms=0",
        "-c",
        "retention.ms=1000",
        "-b",
        node.address,
    )
    wait_for("retention", lambda: read(node.address, "t") == [])
    assert api(node, "topics/t")["partitions"][0]["start_offset"] == 10_100


def test_every_client_reads_the_store(
    nodes: Nodes, directory: Store, clients: dict[str, Client], java: Java
) -> None:
    node = nodes.start("node", directory.settings())
    create_topic(node.address, "t", 1, TIERED)
    produce(node.address, "t", range(2000))
    until_only_remote(node.address, "t")
    cli(
        "topic",
        "alter",
        "t",
        "-c",
        "local.retention.ms=-1",
        "-c",
        "remote.log.copy.disable=true",
        "-b",
        node.address,
    )
    produce(node.address, "t", range(2000, 2010))
    for name, client in clients.items():
        assert [it.value for it in client.consume(node.address, "t", 1)] == [
            value(n) for n in range(2010)
        ], name
    for time, offset in {
        "earliest": 0,
        "earliest-local": 2000,
        "latest-tiered": 1999,
        "earliest-pending-upload": 2000,
        "max-timestamp": 2009,
    }.items():
        words = ["--bootstrap-server", node.address, "--topic", "t", "--time", time]
        assert java.run_tool("GetOffsetShell", words) == (f"t:0:{offset}\n", 0)
    assert status(node.address)["warnings"] == ["1 topic not covered by restore points: t"]


def test_aborted_records_stay_hidden(nodes: Nodes, directory: Store) -> None:
    node = nodes.start("node", directory.settings())
    create_topic(node.address, "t", 1, TIERED)
    producer = Producer({"bootstrap.servers": node.address, "transactional.id": "p"})
    producer.init_transactions(TIMEOUT_S)
    for number in range(8):
        producer.begin_transaction()
        for _ in range(1500):
            producer.produce("t", value(number))
        producer.flush(TIMEOUT_S)
        (producer.abort_transaction if number % 2 else producer.commit_transaction)(TIMEOUT_S)
    until_only_remote(node.address, "t")
    assert [it[2] for it in read(node.address, "t")] == [
        value(n) for n in range(0, 8, 2) for _ in range(1500)
    ]
    assert read(node.address, "t", offset=1501 + 1400)[0][2] == value(2)


def test_a_deleted_keys_bytes_leave_the_store(nodes: Nodes, directory: Store) -> None:
    node = nodes.start("node", directory.settings() | SHORT_HISTORY)
    compacted = {
        "cleanup.policy": "compact",
        "max.compaction.lag.ms": "200",
        "delete.retention.ms": "200",
    }
    create_topic(node.address, "t", 1, {"remote.storage.enable": "true", **compacted})
    create_topic(node.address, "quiet", 1, TIERED)

    def is_stored(text: bytes) -> bool:
        try:
            return any(text in it.read_bytes() for it in directory.path.glob("objects/*"))
        except FileNotFoundError:
            return is_stored(text)

    api(node, "topics/quiet/produce", {"value": "stays"})
    api(
        node,
        "topics/t/produce",
        {"records": [{"key": key, "value": "personal"} for key in ["forgotten", "kept"]]},
    )
    wait_for("the upload", lambda: is_stored(b"forgotten"))
    api(
        node,
        "topics/t/produce",
        {"records": [{"key": "forgotten", "value": None}, {"key": "kept", "value": 2}]},
    )
    wait_for(
        "the key to go", lambda: not is_stored(b"forgotten") and not is_stored(b"personal"), 60, 0.1
    )
    assert read(node.address, "t") == [(3, b"kept", b"2")]
    assert local_bytes(node.address, "t") == 0
    assert read(node.address, "quiet") == [(0, None, b'"stays"')]


def test_deleted_topics_leave_no_object(nodes: Nodes, store: Store) -> None:
    node = nodes.start("node", store.settings() | SHORT_HISTORY)
    for topic in ["deleted", "disabled"]:
        create_topic(node.address, topic, 1, TIERED)
        produce(node.address, topic, range(3000))
        until_only_remote(node.address, topic)
    assert store.objects()
    cli("topic", "delete", "deleted", "--yes", "-b", node.address)
    disable = [
        "topic",
        "alter",
        "disabled",
        "-c",
        "remote.storage.enable=false",
        "-b",
        node.address,
    ]
    assert "remote.log.delete.on.disable" in run(*disable).stderr
    cli(*disable, "-c", "remote.log.delete.on.disable=true")
    wait_for("the objects to go", lambda: not store.objects(), 60, 0.1)
    produce(node.address, "disabled", range(3000, 3010))
    assert_has(node.address, "disabled", range(3000, 3010))


def test_quiet_partitions_share_their_requests(nodes: Nodes, directory: Store) -> None:
    node = nodes.start("node", directory.settings() | {"remote.upload.interval.ms": 2000})
    create_topic(node.address, "t", 1000, TIERED)
    api(node, "topics/t/produce", {"records": [{"value": n, "partition": n} for n in range(1000)]})
    until_next_point(node.address)
    assert len(directory.objects()) <= 4
    assert read(node.address, "t", 999) == [(0, None, b"999")]


def test_a_store_that_is_down_costs_no_record(nodes: Nodes, s3: Store) -> None:
    assert s3.server
    node = nodes.start("node", s3.settings())
    create_topic(node.address, "t", 1, TIERED)
    produce(node.address, "t", range(1000))
    until_only_remote(node.address, "t")
    s3.server.signal(signal.SIGSTOP)
    produce(node.address, "t", range(1000, 2000))
    s3.server.kill()
    wait_for(
        "a problem",
        lambda: any(s3.url in it for it in status(node.address)["problems"]),
        interval=0.1,
    )
    assert max(node.metric("ringmill_remote_failing")) == 1
    assert (
        sum(node.metric("ringmill_remote_lag_bytes")) > 1_000_000 < local_bytes(node.address, "t")
    )
    s3.server.start()
    until_only_remote(node.address, "t")
    wait_for("health", lambda: status(node.address)["healthy"], interval=0.1)
    assert_has(node.address, "t", range(2000))


@pytest.mark.parametrize(
    ("fault", "cause"), [("bucket", "NoSuchBucket"), ("key", "SignatureDoesNotMatch")]
)
def test_a_wrong_bucket_or_key_is_named(
    nodes: Nodes, s3: Store, monkeypatch: pytest.MonkeyPatch, fault: str, cause: str
) -> None:
    if fault == "bucket":
        s3.url = "s3://missing/prefix"
    else:
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-s3cret")
    node = nodes.start("node", s3.settings())
    wait_for("the log to name it", lambda: cause in node.log_tail())
    doctor = run(
        "doctor",
        "--no-disk-test",
        "--data-dir",
        node.data_dir,
        "--remote-storage-url",
        s3.url,
        "--remote-storage-endpoint",
        s3.endpoint,
    )
    assert doctor.returncode == 1
    for text in [doctor.stdout, node.log_path.read_text(), str(status(node.address)["problems"])]:
        assert cause in text
        assert "s3cret" not in text
        assert KEYS["AWS_ACCESS_KEY_ID"] not in text


def test_another_cluster_leaves_the_store_alone(nodes: Nodes, store: Store) -> None:
    owner = nodes.start("owner", store.settings())
    create_topic(owner.address, "t", 1, TIERED)
    produce(owner.address, "t", range(10))
    until_only_remote(owner.address, "t")
    cluster_id, objects = status(owner.address)["cluster_id"], store.objects()
    other = nodes.start("other", store.settings() | SHORT_HISTORY)
    create_topic(other.address, "t", 1, TIERED)
    produce(other.address, "t", range(10))
    wait_for("retries", lambda: sum(other.metric("ringmill_remote_errors_total")) >= 3)
    assert f"belongs to cluster {cluster_id}" in status(other.address)["problems"][0]
    assert store.objects() == objects
    assert_has(other.address, "t", range(10))


@pytest.mark.parametrize("fault", ["missing", "flipped", "short"])
def test_a_bad_object_is_an_error_for_its_range(nodes: Nodes, directory: Store, fault: str) -> None:
    node = nodes.start("node", directory.settings())
    create_topic(node.address, "t", 1, TIERED)
    produce(node.address, "t", range(10_000))
    until_only_remote(node.address, "t")
    node.stop()
    for path in directory.path.glob("objects/*"):
        if value(5000) in (stored := path.read_bytes()):
            path.unlink()
            if fault != "missing":
                at = stored.index(value(5000))
                path.write_bytes(
                    stored[:at] + (b"!" + stored[at + 1 :] if fault == "flipped" else b"")
                )
    node.start()
    with pytest.raises(KafkaException, match="INVALID_MSG"):
        read(node.address, "t")
    assert "cannot read objects/" in node.log_tail()
    assert len(read(node.address, "t", offset=9990)) == 10


def test_a_new_replica_copies_only_the_tail_and_can_lead(s3: Store, tmp_path: Path) -> None:
    with ringmill_cluster(
        broker_binary(), tmp_path, loopback_addresses(), CLUSTER | QUICK | s3.settings()
    ) as cluster:
        cluster.start()
        create_topic(
            cluster.address, "t", 1, {"remote.storage.enable": "true", "retention.ms": "-1"}
        )
        produce(cluster.address, "t", range(5000))
        until_next_point(cluster.address)
        for node in cluster.nodes.values():
            node.stop()
            node.wipe()
            node.start()
            cluster.wait_until_in_sync()
            assert sum(it.stat().st_size for it in node.data_dir.glob("t-0/*.log")) == 0
        produce(cluster.address, "t", range(5000, 5010))
        assert_has(cluster.address, "t", range(5010))


def test_settings_that_cannot_work_are_refused(nodes: Nodes, directory: Store) -> None:
    plain, tiered = nodes.start("plain", {}), nodes.start("tiered", directory.settings())
    create = ["topic", "create", "t", "-c", "remote.storage.enable=true"]
    assert "needs remote.storage.url" in run(*create, "-b", plain.address).stderr
    assert (
        "must not exceed"
        in run(*create, "-c", "local.retention.ms=-1", "-b", tiered.address).stderr
    )
    for url in ["bucket", "s3://", "s3://id:s3cret@bucket", "file://relative", "file:///a/../b"]:
        ended = run(
            "serve", "--data-dir", nodes.directory / "unused", "--set", f"remote.storage.url={url}"
        )
        assert "s3://BUCKET/PREFIX" in ended.stderr
