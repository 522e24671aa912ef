"""`kafka-transactions`, and the console consumer's formatter for `__transaction_state`."""

import json
from collections.abc import Iterator
from contextlib import closing

import pytest

from drivers.confluent import Confluent
from drivers.java import Java
from harness.protocol.confluent import create_topic
from harness.wait import wait_for
from transactions import Producer, Refused, Settings
from transactions.offsets import OffsetReader
from transactions.producers import JavaProducer

pytestmark = pytest.mark.timeout(300)

TIMEOUT_MS = 456_000


class Tool:
    def __init__(self, java: Java, address: str, name: str) -> None:
        self._java, self._address, self._name = java, address, name
        self.partition = ("--topic", name, "--partition", "0")

    def run(self, *arguments: str) -> str:
        server = ("--bootstrap-server", self._address)
        output, status = self._java.run_tool("TransactionsCommand", [*server, *arguments])
        assert status == 0, output
        return output

    def table(self, *arguments: str) -> list[dict[str, str]]:
        rows = [line.removesuffix("\t").split("\t") for line in self.run(*arguments).splitlines()]
        headings, *cells = ([cell.strip() for cell in row] for row in rows)
        return [dict(zip(headings, row, strict=True)) for row in cells]

    def listed(self, *filters: str) -> list[dict[str, str]]:
        return [row for row in self.table("list", *filters) if row["TransactionalId"] == self._name]

    def transaction(self) -> dict[str, str]:
        [row] = self.table("describe", "--transactional-id", self._name)
        return row

    def producer(self) -> dict[str, str]:
        [row] = self.table("describe-producers", *self.partition)
        return row


@pytest.fixture
def tool(java: Java, address: str, name: str) -> Tool:
    return Tool(java, address, name)


@pytest.fixture
def producer(java: Java, address: str, name: str) -> Iterator[Producer]:
    """It has committed a record at offset 0, and has one open at offset 2."""
    create_topic(address, name, 1)
    with closing(JavaProducer(java, Settings(address, name, "", TIMEOUT_MS))) as producer:
        producer.step("init")
        producer.step("begin")
        producer.step("send", 0, "committed")
        producer.step("commit")
        producer.step("begin")
        producer.step("send", 0, "open")
        yield producer


def values(address: str, topic: str) -> list[bytes | None]:
    """Those committed, once no transaction is open."""
    OffsetReader(address).await_markers(topic, 1)
    return [record.value for record in Confluent().consume(address, topic, 1)]


def test_a_transaction_is_listed_and_described(tool: Tool, producer: Producer, name: str) -> None:
    described, on_partition = tool.transaction(), tool.producer()
    assert described["TransactionState"] == "Ongoing"
    assert described["TopicPartitions"] == f"{name}-0"
    assert described["TransactionTimeoutMs"] == str(TIMEOUT_MS)
    assert 0 <= int(described["TransactionDurationMs"]) < TIMEOUT_MS
    # Each transaction has an epoch of its own (KIP-890).
    assert described["ProducerEpoch"] == on_partition["ProducerEpoch"] == "1"
    assert on_partition["CurrentTransactionStartOffset"] == "2"
    assert int(on_partition["LatestCoordinatorEpoch"]) >= 0

    [listed] = tool.listed()
    assert listed["TransactionState"] == "Ongoing"
    assert listed["ProducerId"] == described["ProducerId"] == on_partition["ProducerId"]
    assert tool.listed("--duration-filter", "0") == [listed]
    assert tool.listed("--duration-filter", str(TIMEOUT_MS)) == []
    assert tool.listed("--transactional-id-pattern", f"{name[:4]}.*") == [listed]
    assert tool.listed("--transactional-id-pattern", name[:4]) == []
    # With a limit of 0 it is a suspect, until its coordinator owns up to it.
    assert tool.table("find-hanging", "--max-transaction-timeout", "0", *tool.partition) == []
    assert tool.table("find-hanging", "--max-transaction-timeout", "0", "--broker-id", "1") == []

    producer.step("commit")
    wait_for("the commit", lambda: tool.transaction()["TransactionState"] == "CompleteCommit")
    assert tool.transaction()["TopicPartitions"] == ""
    assert tool.producer()["CurrentTransactionStartOffset"] == "None"


@pytest.mark.usefixtures("producer")
def test_abort_frees_a_partition(tool: Tool, address: str, name: str) -> None:
    assert OffsetReader(address).ends(name, 1, stable=True) == [2]
    tool.run("abort", *tool.partition, "--start-offset", "2")
    assert tool.producer()["CurrentTransactionStartOffset"] == "None"
    assert values(address, name) == [b"committed"]


def test_force_terminate_aborts_and_fences(
    tool: Tool, producer: Producer, address: str, name: str
) -> None:
    tool.run("forceTerminateTransaction", "--transactionalId", name)
    assert values(address, name) == [b"committed"]
    with pytest.raises(Refused, match=r"ProducerFenced|InvalidProducerEpoch"):
        producer.step("commit")


@pytest.mark.usefixtures("producer")
def test_kafkas_formatter_reads_the_log(tool: Tool, java: Java, address: str, name: str) -> None:
    log = Confluent().consume(address, "__transaction_state", 50)
    output, _ = java.run_tool(
        "consumer.ConsoleConsumer",
        [
            *("--bootstrap-server", address, "--topic", "__transaction_state", "--from-beginning"),
            *("--max-messages", str(len(log)), "--timeout-ms", "30000"),
            *("--formatter", "org.apache.kafka.tools.consumer.TransactionLogMessageFormatter"),
        ],
    )
    # It prints one object after another, with nothing between them.
    text = output[output.index("{") : output.rindex("}") + 1].replace("}{", "},{")
    states = [
        entry["value"]["data"]
        for entry in json.loads(f"[{text}]")
        if entry["key"]["data"] == {"transactionalId": name}
    ]
    statuses = [state["transactionStatus"] for state in states]
    assert statuses == ["Empty", "Ongoing", "PrepareCommit", "CompleteCommit", "Ongoing"]
    assert states[-1]["producerId"] == int(tool.transaction()["ProducerId"])
    assert states[-1]["transactionTimeoutMs"] == TIMEOUT_MS
    assert states[-1]["transactionPartitions"] == [{"topic": name, "partitionIds": [0]}]
