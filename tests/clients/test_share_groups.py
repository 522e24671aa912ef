"""Share groups with real clients and Kafka's tools. All of it passes with `--kafka` too."""

import pytest
from confluent_kafka import KafkaException, Producer

from drivers.java import Java, JavaError
from harness.protocol.confluent import create_topic
from harness.wait import TIMEOUT_S, wait_for
from shares import MEMBERS, Queue


@pytest.fixture
def queue(address: str, name: str, java: Java) -> Queue:
    create_topic(address, name, 1)
    queue = Queue(address, name, java)
    queue.configure({"share.auto.offset.reset": "earliest"})
    return queue


def await_offsets(queue: Queue, start: int, lag: int) -> None:
    wait_for(f"the group is at {start}", lambda: queue.offsets() == [(start, lag)])


def await_no_lag(queue: Queue) -> None:
    """The start offset that Kafka shows may stay behind."""
    wait_for("the group has no lag", lambda: [lag for _, lag in queue.offsets()] == [0])


@pytest.mark.parametrize("client", MEMBERS)
def test_accept_release_reject_renew_and_the_delivery_limit(queue: Queue, client: str) -> None:
    values = ["a", "ra", "j", "rrrrr", "n", "rrj", *["a"] * 50]
    queue.write(values)
    expected = [(at, nth + 1) for at, value in enumerate(values) for nth in range(len(value))]
    assert MEMBERS[client](queue, len(expected)) == expected
    await_no_lag(queue)


def test_a_close_releases_and_the_lag_leaves_out_what_is_settled(queue: Queue) -> None:
    queue.write(["a", "xa", "a", "xa"])
    assert queue.in_java(4) == [(0, 1), (1, 1), (2, 1), (3, 1)]
    await_offsets(queue, 1, 2)
    assert queue.in_java(2) == [(1, 2), (3, 2)]


def test_a_record_limit_divides_a_batch(queue: Queue) -> None:
    queue.write("a" * 20)
    assert queue.in_java(3, mode="record_limit", records_max=3) == [(0, 1), (1, 1), (2, 1)]


def test_read_committed_skips_aborted_records(queue: Queue) -> None:
    queue.configure({"share.isolation.level": "read_committed"})
    producer = Producer({"bootstrap.servers": queue.address, "transactional.id": queue.name})
    producer.init_transactions(TIMEOUT_S)
    for end in [producer.commit_transaction, producer.abort_transaction] * 2:
        producer.begin_transaction()
        producer.produce(queue.name, "a")
        producer.flush(TIMEOUT_S)
        end(TIMEOUT_S)
    assert queue.in_java(2) == [(0, 1), (4, 1)]


def test_dead_letters_say_where_they_come_from(queue: Queue) -> None:
    topic = f"dlq.{queue.name}"
    with pytest.raises(KafkaException, match="INVALID_CONFIG"):
        queue.configure({"errors.deadletterqueue.topic.name": "__internal"})
    create_topic(queue.address, topic, 1, {"errors.deadletterqueue.group.enable": "true"})
    queue.configure(
        {
            "errors.deadletterqueue.topic.name": topic,
            "errors.deadletterqueue.copy.record.enable": "true",
            "share.delivery.count.limit": 2,
        }
    )
    queue.write(["a", "j", "rr"])
    assert len(queue.in_java(4)) == 4
    await_no_lag(queue)
    found = sorted(
        (it.key, it.value, dict(it.headers)) for it in queue.java.consume(queue.address, topic, 1)
    )

    def headers(offset: int, count: int, message: str) -> dict[str, bytes]:
        fields = {
            "topic": queue.name,
            "partition": 0,
            "offset": offset,
            "group": queue.name,
            "delivery.count": count,
            "message": message,
        }
        return {f"__dlq.errors.{key}": str(value).encode() for key, value in fields.items()}

    assert found == [
        (b"k1", b"j", headers(1, 1, "Offset rejected by client.")),
        (b"k2", b"rr", headers(2, 2, "Offset delivery count exceeded the threshold.")),
    ]


def test_kafkas_tools_consume_list_reset_and_delete(queue: Queue) -> None:
    name, common = queue.name, ["--bootstrap-server", queue.address, "--topic", queue.name]
    queue.write("a" * 10)
    output, _ = queue.java.run_tool(
        "consumer.ConsoleShareConsumer", [*common, "--group", name, "--max-messages", "10"]
    )
    assert output.splitlines().count("a") == 10
    assert name in queue.tool("--list").split()
    wait_for(
        "the group is empty",
        lambda: "Empty" in queue.tool("--describe", "--state", "--group", name),
    )
    await_no_lag(queue)

    queue.tool("--reset-offsets", "--group", name, "--topic", name, "--to-earliest", "--execute")
    await_offsets(queue, 0, 10)
    output, status = queue.java.run_tool(
        "ShareConsumerPerformance", [*common, "--group", name, "--num-records", "10"]
    )
    assert (status, "WARNING" in output) == (0, False), output
    await_no_lag(queue)

    assert "Successful" in queue.tool("--delete-offsets", "--group", name, "--topic", name)
    assert queue.offsets() == []
    assert "successful" in queue.tool("--delete", "--group", name)
    assert name not in queue.tool("--list").split()


def test_a_consumer_group_and_a_share_group_cannot_have_one_name(queue: Queue) -> None:
    queue.write("a")
    arguments = ["--bootstrap-server", queue.address, "--group", queue.name, "--topic", queue.name]
    queue.java.run_tool(
        "consumer.group.ConsumerGroupCommand",
        [*arguments, "--reset-offsets", "--to-earliest", "--execute"],
    )
    with pytest.raises(JavaError, match="not a share group"):
        queue.in_java(1)
