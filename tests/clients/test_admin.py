"""Kafka's AdminClient, over every admin API that the broker has."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pytest

from conftest import Brokers
from drivers.java import Java, JavaError
from harness.brokers.ringmill import Ringmill
from samples import numbered

Admin = Callable[..., Any]

NODE = 7
YEAR_2200_MS = 7_258_118_400_000


@pytest.fixture
def broker(brokers: Brokers) -> Ringmill:
    return brokers.start("--node-id", NODE, "--rack", "east", "--set", "num.partitions=3")


@pytest.fixture
def admin(broker: Ringmill, java: Java) -> Admin:
    return lambda operation, **arguments: java.call(operation, address=broker.address, **arguments)


def test_the_cluster_is_described_and_keeps_its_id(broker: Ringmill, admin: Admin) -> None:
    cluster = admin("describeCluster")
    assert cluster["nodes"] == [[NODE, broker.address, "east"]]
    assert cluster["controller"] == NODE
    assert len(cluster["id"]) == 22

    broker.stop()
    broker.start()
    assert admin("describeCluster")["id"] == cluster["id"]


def test_a_topic_is_created_described_and_grown(admin: Admin) -> None:
    placement = {"leader": NODE, "replicas": [NODE], "isr": [NODE]}

    created = admin("createTopic", topic="a")
    assert (created["partitions"], created["replicas"]) == (3, 1)
    assert admin("describeTopic", topic="a") == {"id": created["id"], "partitions": [placement] * 3}

    admin("createPartitions", topic="a", total=5)
    assert admin("describeTopic", topic="a")["partitions"] == [placement] * 5
    assert admin("listOffset", topic="a", partition=4, at="latest") == 0

    assert admin("createTopic", topic="b", partitions=2, dryRun=True)["partitions"] == 2
    assert admin("listTopics") == ["a"]


def test_a_deleted_topic_comes_back_empty(broker: Ringmill, admin: Admin, java: Java) -> None:
    first = admin("createTopic", topic="a", partitions=1)
    java.produce(broker.address, "a", numbered(range(10)), "none")

    admin("deleteTopic", topic="a")
    assert admin("listTopics") == []

    second = admin("createTopic", topic="a", partitions=1)
    assert second["id"] != first["id"]
    assert admin("listOffset", topic="a", at="latest") == 0

    admin("deleteTopicById", id=second["id"])
    assert admin("listTopics") == []


def test_configs_are_described_with_their_sources(admin: Admin) -> None:
    created = admin("createTopic", topic="a", configs={"retention.ms": "60000"})

    topic = admin("describeConfigs", type="TOPIC", name="a")
    assert topic["retention.ms"] == ["60000", "DYNAMIC_TOPIC_CONFIG"]
    assert topic["cleanup.policy"] == ["delete", "DEFAULT_CONFIG"]
    assert created["configs"] == topic

    node = admin("describeConfigs", type="BROKER", name=str(NODE))
    assert node["num.partitions"] == ["3", "STATIC_BROKER_CONFIG"]
    assert node["message.max.bytes"] == ["1048588", "DEFAULT_CONFIG"]


def test_deleted_records_stay_deleted(broker: Ringmill, admin: Admin, java: Java) -> None:
    records = numbered(range(30))
    admin("createTopic", topic="a", partitions=1)
    java.produce(broker.address, "a", records, "none")

    assert admin("deleteRecords", topic="a", before=12) == 12
    broker.kill()
    broker.start()

    offset = partial(admin, "listOffset", topic="a")
    assert [offset(at=at) for at in ("earliest", "latest", 1, YEAR_2200_MS)] == [12, 30, 12, -1]
    assert java.consume(broker.address, "a", 1) == records[12:]


def test_mistakes_raise_kafkas_exceptions(admin: Admin) -> None:
    admin("createTopic", topic="a")
    mistakes: list[tuple[str, dict[str, object], str]] = [
        ("createTopic", {"topic": "a"}, "TopicExists"),
        ("createTopic", {"topic": "a b"}, "InvalidTopic"),
        ("createTopic", {"topic": "b", "partitions": 0}, "InvalidPartitions"),
        ("createTopic", {"topic": "b", "replicas": 2}, "InvalidReplicationFactor"),
        ("createTopic", {"topic": "b", "configs": {"retention": "1"}}, "InvalidConfiguration"),
        ("createTopic", {"topic": "b", "configs": {"retention.ms": "x"}}, "InvalidConfiguration"),
        ("createPartitions", {"topic": "a", "total": 2}, "InvalidPartitions"),
        ("createPartitions", {"topic": "b", "total": 2}, "UnknownTopicOrPartition"),
        ("deleteRecords", {"topic": "a", "before": 1}, "OffsetOutOfRange"),
        ("deleteTopic", {"topic": "b"}, "UnknownTopicOrPartition"),
        ("describeTopic", {"topic": "b"}, "UnknownTopicOrPartition"),
        ("describeConfigs", {"type": "TOPIC", "name": "b"}, "UnknownTopicOrPartition"),
    ]
    for operation, arguments, error in mistakes:
        with pytest.raises(JavaError, match=f"^{error}Exception"):
            admin(operation, **arguments)
    assert admin("listTopics") == ["a"]
