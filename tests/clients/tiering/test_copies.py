"""A copy of a cluster has its id and its settings, and must leave its store alone."""

import shutil
from pathlib import Path

from conftest import CLUSTER
from harness.brokers.addresses import loopback_addresses
from harness.brokers.cluster import Cluster, ringmill_cluster
from harness.brokers.stores import Store
from harness.paths import broker_binary
from harness.protocol.confluent import create_topic
from harness.wait import wait_for
from tiering.support import (
    QUICK,
    TIERED,
    Nodes,
    assert_has,
    cli,
    produce,
    status,
    until_next_point,
    until_only_remote,
)

SHORT_HISTORY = {"remote.restore.history.ms": 100}


def test_a_backup_that_is_started_changes_nothing(nodes: Nodes, directory: Store) -> None:
    original = nodes.start("original", directory.settings())
    create_topic(original.address, "t", 1, TIERED)
    produce(original.address, "t", range(100))
    until_only_remote(original.address, "t")
    original.stop()
    shutil.copytree(original.data_dir, nodes.directory / "copy" / original.data_dir.name)
    original.start()
    until_next_point(original.address)
    original.stop()
    stored = set(directory.path.rglob("*"))

    copy = nodes.start("copy", directory.settings() | SHORT_HISTORY)
    cli("topic", "delete", "t", "--yes", "-b", copy.address)
    wait_for("retries", lambda: sum(copy.metric("ringmill_remote_errors_total")) >= 4)
    wait_for("the refusal", lambda: "another copy" in str(status(copy.address)["problems"]))
    assert set(directory.path.rglob("*")) == stored
    original.start()
    until_next_point(original.address)
    assert_has(original.address, "t", range(100))


def test_a_copy_of_a_stopped_node_waits_to_be_let_in(nodes: Nodes, directory: Store) -> None:
    original = nodes.start("original", directory.settings())
    create_topic(original.address, "t", 1, TIERED)
    produce(original.address, "t", range(100))
    until_only_remote(original.address, "t")
    # One that is not needed must not be left for a copy to find.
    (directory.path / "accept-move").touch()
    wait_for("its deletion", lambda: not (directory.path / "accept-move").exists())
    original.stop()
    for name in ("copy", "moved"):
        shutil.copytree(original.data_dir, nodes.directory / name / original.data_dir.name)
    stored = set(directory.path.rglob("*"))

    copy = nodes.start("copy", directory.settings() | SHORT_HISTORY)
    cli("topic", "delete", "t", "--yes", "-b", copy.address)
    # After a restart its files no longer look copied.
    copy.stop()
    copy.start()
    wait_for("the refusal", lambda: "accept-move" in str(status(copy.address)["problems"]))
    copy.stop()
    assert set(directory.path.rglob("*")) >= stored

    moved = nodes.start("moved", directory.settings() | {"remote.upload.interval.ms": 3_600_000})
    wait_for("an early refusal", lambda: "accept-move" in str(status(moved.address)["problems"]))
    moved.stop()
    (directory.path / "accept-move").touch()
    moved = nodes.start("moved", directory.settings())
    until_next_point(moved.address)
    assert not (directory.path / "accept-move").exists()
    assert_has(moved.address, "t", range(100))


def test_a_cluster_at_new_addresses_waits_to_be_let_in(directory: Store, tmp_path: Path) -> None:
    def at_new_addresses() -> Cluster:
        settings = CLUSTER | QUICK | directory.settings()
        return ringmill_cluster(broker_binary(), tmp_path, loopback_addresses(), settings)

    before, after = at_new_addresses(), at_new_addresses()
    with before:
        before.start()
        create_topic(before.address, "t", 1, TIERED)
        produce(before.address, "t", range(100))
        until_next_point(before.address)
    points = set(directory.path.glob("points/*"))
    with after:
        after.start()
        wait_for("the refusal", lambda: "accept-move" in str(status(after.address)["problems"]))
        assert set(directory.path.glob("points/*")) == points
        (directory.path / "accept-move").touch()
        until_next_point(after.address)
        assert not (directory.path / "accept-move").exists()
        assert_has(after.address, "t", range(100))
