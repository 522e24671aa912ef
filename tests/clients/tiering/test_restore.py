"""`ringmill cluster restore`."""

import json
import shutil
import time
from contextlib import closing
from typing import Any

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from console.support import PASSWORD, administer, api
from harness.brokers.stores import Store
from harness.protocol.confluent import create_topic
from harness.wait import TIMEOUT_S, wait_for
from tiering.support import (
    TIERED,
    Nodes,
    assert_has,
    cli,
    produce,
    read,
    run,
    status,
    until_next_point,
    until_only_remote,
)


def restore(nodes: Nodes, store: Store, name: str, *flags: object) -> Any:
    return cli(
        "cluster",
        "restore",
        *store.restore_flags(),
        "--data-dir",
        nodes.directory / name / "data",
        "--yes",
        *flags,
    )


def test_a_cluster_comes_back_from_the_store_alone(nodes: Nodes, store: Store) -> None:
    original = nodes.start("original", store.settings())
    create_topic(original.address, "t", 2, TIERED | {"max.message.bytes": "2000000"})
    create_topic(original.address, "plain", 1)
    for topic in ["t", "plain"]:
        produce(original.address, topic, range(5000))
        api(original, f"topics/{topic}/commit", {"group": "g", "partition": 0, "next_offset": 1234})
    until_next_point(original.address)
    original.kill()
    original.wipe()

    target = nodes.directory / "new" / "data"
    assert (
        "Add --yes"
        in run("cluster", "restore", *store.restore_flags(), "--data-dir", target).stderr
    )
    assert not target.exists()
    report, objects = restore(nodes, store, "new"), store.objects()
    assert {it["topic"]: it["status"] for it in report["topics"]} == {
        "plain": "not covered",
        "t": "whole",
    }
    assert (
        "empty directory"
        in run("cluster", "restore", *store.restore_flags(), "--data-dir", target, "--yes").stderr
    )

    new = nodes.start("new", {})
    produce(new.address, "t", range(5000, 5010))
    new.kill()
    new.start()
    assert_has(new.address, "t", range(5010))
    assert read(new.address, "plain") == []
    assert [(it["topic"], it["committed_offset"]) for it in api(new, "groups/g")["offsets"]] == [
        ("t", 1234)
    ]
    assert api(new, "topics/t")["configs"]["max.message.bytes"] == "2000000"
    assert store.url in status(new.address)["warnings"][0]
    assert store.objects() == objects


def test_a_mistake_is_undone_and_the_new_cluster_takes_its_own_copy(
    nodes: Nodes, directory: Store
) -> None:
    original = nodes.start("original", directory.settings())
    create_topic(original.address, "t", 1, TIERED)
    produce(original.address, "t", range(20_000))
    until_next_point(original.address)
    before_ms = int(time.time() * 1000)
    cli("topic", "delete", "t", "--yes", "-b", original.address)
    until_next_point(original.address)
    assert restore(nodes, directory, "last")["topics"] == []
    early = run(
        "cluster",
        "restore",
        *directory.restore_flags(),
        "--data-dir",
        nodes.directory / "unused",
        "--to",
        "1h",
    )
    assert "its oldest restore point is from" in early.stderr

    restore(nodes, directory, "new", "--to", f"@{before_ms}")
    own = Store(nodes.directory / "own")
    new = nodes.start("new", own.settings())
    produce(new.address, "t", range(20_000, 20_010))
    wait_for("the copy", lambda: status(new.address)["warnings"] == [], interval=0.1)
    until_only_remote(new.address, "t")
    until_next_point(new.address)
    original.kill()
    shutil.rmtree(directory.path)
    restore(nodes, own, "third")
    assert_has(nodes.start("third", {}).address, "t", range(20_010))


def test_a_transaction_is_whole_or_absent(nodes: Nodes, directory: Store) -> None:
    original = nodes.start("original", directory.settings())
    create_topic(original.address, "t", 2, TIERED)
    producer = Producer(
        {"bootstrap.servers": original.address, "transactional.id": "p", "linger.ms": 0}
    )
    producer.init_transactions(TIMEOUT_S)
    with closing(Consumer({"bootstrap.servers": original.address, "group.id": "g"})) as consumer:
        number = 0
        while len(list(directory.path.glob("points/*"))) < 12:
            number += 1
            producer.begin_transaction()
            for partition in [0, 1]:
                producer.produce("t", str(number), partition=partition)
                producer.flush(TIMEOUT_S)
            producer.send_offsets_to_transaction(
                [TopicPartition("t", 0, number)], consumer.consumer_group_metadata(), TIMEOUT_S
            )
            producer.commit_transaction(TIMEOUT_S)
    for point in sorted(directory.path.glob("points/*"))[5:11]:
        restore(nodes, directory, point.name, "--to", f"@{point.name.split('-')[1]}")
        new = nodes.start(point.name, {})
        first, second = [
            [int(it[2]) for it in read(new.address, "t", partition)] for partition in [0, 1]
        ]
        committed = api(new, "topics/t/groups/g")["partitions"][0]["committed_offset"]
        assert first == second == list(range(1, committed + 1))
        new.kill()
    assert committed > 0


def test_users_and_acls_return_and_stay_in_force(
    nodes: Nodes, directory: Store, monkeypatch: pytest.MonkeyPatch
) -> None:
    (nodes.directory / "password").write_text(PASSWORD)
    logins = {
        "auth": "sasl",
        "admin.user": "admin",
        "admin.password.file": nodes.directory / "password",
    }
    original = nodes.start("original", directory.settings() | logins)
    administer(original, "user set ann", PASSWORD)
    administer(original, "topic create t")
    administer(original, "acl add ann read --topic t")
    monkeypatch.setenv("RINGMILL_USER", "admin")
    monkeypatch.setenv("RINGMILL_PASSWORD", PASSWORD)
    until_next_point(original.address)
    assert restore(nodes, directory, "new")["users"] == 1
    monkeypatch.delenv("RINGMILL_USER")
    monkeypatch.delenv("RINGMILL_PASSWORD")
    ended = run(
        "serve",
        "--data-dir",
        nodes.directory / "new" / "data",
        "--listen",
        "127.0.0.1:0",
        "--http",
        "off",
    )
    assert "--auth sasl" in ended.stderr
    monkeypatch.setenv("RINGMILL_PASSWORD", PASSWORD)
    assert '"t"' in json.dumps(
        cli("topic", "list", "--user", "ann", "-b", nodes.start("new", logins).address)
    )


def test_what_topics_inherited_from_the_nodes_returns(nodes: Nodes, directory: Store) -> None:
    inherited = {"log.retention.ms": -1, "remote.storage.enable": "true"}
    original = nodes.start("original", directory.settings() | inherited)
    produce(original.address, "t", range(10))
    until_next_point(original.address)
    restore(nodes, directory, "new")
    configs = api(nodes.start("new", {}), "topics/t")["configs"]
    assert (configs["retention.ms"], configs["remote.storage.enable"]) == ("-1", "true")


def test_a_recovered_copy_only_reads_the_originals_store(nodes: Nodes, directory: Store) -> None:
    original = nodes.start("original", directory.settings())
    create_topic(original.address, "t", 1, TIERED)
    produce(original.address, "t", range(100))
    until_only_remote(original.address, "t")
    original.stop()
    recovered = cli("cluster", "recover", "--data-dir", original.data_dir, "--yes")
    assert f"older records only in {directory.url}" in str(recovered["notes"])
    stored = set(directory.path.rglob("*"))
    original.start()
    produce(original.address, "t", range(100, 110))
    wait_for("the refusal", lambda: "a prefix of its own" in str(status(original.address)))
    assert_has(original.address, "t", range(110))
    assert set(directory.path.rglob("*")) == stored


def test_a_share_group_goes_on_where_the_point_has_it(nodes: Nodes, directory: Store) -> None:
    def consume(address: str, count: int) -> list[int]:
        ended = run("consume", "t", "--share-group", "g", "-n", count, "--json", "-b", address)
        return [json.loads(line)["offset"] for line in ended.stdout.splitlines()]

    original = nodes.start("original", directory.settings())
    create_topic(original.address, "t", 1, TIERED)
    cli("group", "config", "g", "share.auto.offset.reset=earliest", "-b", original.address)
    produce(original.address, "t", range(3000))
    until_only_remote(original.address, "t")
    assert consume(original.address, 1234) == list(range(1234))
    until_next_point(original.address)
    original.kill()
    restore(nodes, directory, "new")
    assert consume(nodes.start("new", {}).address, 1766) == list(range(1234, 3000))
