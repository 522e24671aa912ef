"""Real clients, and Kafka's tools, against three nodes."""

import json
import re
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from drivers import Client
from drivers.java import Java
from groups import Rebalance
from groups.group import Group
from harness.brokers.addresses import NODE_IDS
from harness.brokers.cluster import Cluster
from harness.brokers.ringmill import Ringmill
from harness.paths import ROOT, broker_binary
from harness.process.command import map_str
from harness.protocol.confluent import create_topic
from harness.protocol.metadata import has_leader
from harness.wait import wait_for
from samples import by_partition, numbered

pytestmark = pytest.mark.timeout(300)


def test_every_client_finds_the_leaders_after_a_node_is_lost(
    cluster: Cluster, clients: dict[str, Client]
) -> None:
    records = [record for partition in range(3) for record in numbered(range(20), partition)]
    for name in clients:
        create_topic(cluster.address, name, 3)
    cluster.kill_and_await_leaders(1)
    address = cluster.nodes[3].address
    for name, client in clients.items():
        client.produce(address, name, records, "none")
        assert by_partition(client.consume(address, name, 3)) == records, name


def test_the_java_producer_loses_and_repeats_nothing_as_nodes_die(
    cluster: Cluster, java: Java
) -> None:
    create_topic(cluster.address, "orders", 1)
    records = numbered(range(3000))
    java.open_producer(cluster.address)
    for turn in range(3):
        sent = records[1000 * turn :][:1000]
        leader = cluster.wait_until_in_sync().partitions["orders", 0].leader
        java.send("orders", sent[:500])
        cluster.kill(leader)
        java.send("orders", sent[500:])
        java.await_acknowledged(sent)
        cluster.start(leader)
    java.close_producer()
    assert java.consume(cluster.address, "orders", 1) == records


@pytest.mark.parametrize(("client", "rebalance"), [("java", "consumer"), ("confluent", "eager")])
def test_a_group_carries_on_as_each_node_dies(
    cluster: Cluster, tmp_path: Path, client: str, rebalance: Rebalance
) -> None:
    with closing(Group(cluster.address, "readers", tmp_path)) as group:
        group.add_topic("in")
        for name in "ab":
            group.join(name, client, rebalance, "in")
        group.settle()
        for node in NODE_IDS:
            cluster.fail_over(node)
            cluster.wait_until_in_sync()
        group.settle()
        group.finish()


def test_kafkas_tools_move_partitions_and_remove_a_node(
    cluster: Cluster, java: Java, tmp_path: Path
) -> None:
    def run(tool: str, *arguments: str, command: tuple[str, ...] = ()) -> str:
        server = ("--bootstrap-server", cluster.nodes[2].address)
        output, status = java.run_tool(tool, [*command, *server, *arguments])
        assert status == 0, output
        return output

    create_topic(cluster.address, "orders", 1)
    records = numbered(range(100))
    java.produce(cluster.address, "orders", records, "none")
    plan = tmp_path / "plan.json"
    reassign = ("reassign.ReassignPartitionsCommand", "--reassignment-json-file", str(plan))
    for replicas in ([1], [2, 3], [3, 2]):
        moves = [{"topic": "orders", "partition": 0, "replicas": replicas}]
        plan.write_text(json.dumps({"version": 1, "partitions": moves}))
        assert "Successfully started" in run(*reassign, "--execute", "--throttle", "1000000")
        wait_for("the move", lambda: "Clearing topic-level" in run(*reassign, "--verify"))
    assert "throttled" not in run("ConfigCommand", "--describe", "--entity-type", "brokers")

    run("LeaderElectionCommand", "--election-type", "preferred", "--all-topic-partitions")
    assert cluster.wait_until("a leader", has_leader).partitions["orders", 0].leader == 3

    voters = json.loads(
        re.findall(r"Voters:\s*(.*)", run("MetadataQuorumCommand", "describe", "--status"))[0]
    )
    assert [voter["id"] for voter in voters] == list(NODE_IDS)
    voter = ("--controller-id", "1", "--controller-directory-id", voters[0]["directoryId"])
    run("MetadataQuorumCommand", "remove-controller", *voter)
    assert re.search(
        r"(?m)^1\s.*Observer", run("MetadataQuorumCommand", "describe", "--replication")
    )
    assert "no longer registered" in run("ClusterTool", "--id", "1", command=("unregister",))
    assert java.consume(cluster.nodes[2].address, "orders", 1) == records


def test_promtool_accepts_the_metrics_and_the_alerts(cluster: Cluster) -> None:
    create_topic(cluster.address, "t", 3)
    for words in ("produce t", "group seek g --to 0 --topic t"):
        command = [broker_binary(), *words.split(), "-b", cluster.address]
        subprocess.run(map_str(command), input=b"line\n", check=True)
    pages = ""
    for node in cluster.nodes.values():
        assert isinstance(node, Ringmill)
        page = subprocess.check_output(["curl", "-sf", f"{node.http_address}/metrics"], text=True)
        subprocess.run(["promtool", "check", "metrics"], input=page, text=True, check=True)
        pages += page
    assert 'ringmill_group_lag_seconds{group="g",topic="t"}' in pages
    assert "ringmill_follower_lag_records{follower=" in pages
    subprocess.run(["promtool", "check", "rules", ROOT / "docs/deploy/alerts.yml"], check=True)
