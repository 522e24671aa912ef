"""Applications keep exact results on three nodes, while the nodes and they are killed."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import pytest

from drivers.confluent import Confluent
from drivers.kcat import kcat
from groups.producer import BackgroundProducer
from harness.brokers.addresses import NODE_IDS
from harness.brokers.cluster import Cluster
from harness.process.application import Application
from harness.process.jvm import properties
from harness.protocol.confluent import create_topic
from harness.protocol.records import Record
from transactions import Settings
from transactions.output import Output
from transactions.producers import ConfluentProducer

# Every wait has a limit of its own, and --kills has none.
pytestmark = pytest.mark.timeout(0)

PARTITIONS = 3
# Enough for each partition to get some.
WORDS = [f"word-{n}" for n in range(20)]
WORDS_A_LINE = 5
SPARE_KILLS = 10
# The copier stops at the end that its input had when it started. This many outlast a round.
BACKLOG = 10_000

STREAMS_SETTINGS = {
    "application.id": "word-count",
    "processing.guarantee": "exactly_once_v2",
    # Every count is written, and at once, so that a transaction is nearly always open.
    "statestore.cache.max.bytes": 0,
    "linger.ms": 0,
    "commit.interval.ms": 300,
    "repartition.purge.interval.ms": 1000,
    # A restart need not wait for the old session to time out.
    "main.consumer.group.instance.id": "only",
}


@pytest.fixture
def kills(pytestconfig: pytest.Config) -> int:
    return int(pytestconfig.getoption("kills"))


def run_under_faults(
    cluster: Cluster,
    application: Application,
    output: Output,
    kills: int,
    before_launch: Callable[[], None] = lambda: None,
) -> None:
    """Each round kills a node, and the application once that has got past it.

    The application is left dead. Spare rounds are run until a transaction has been aborted.
    """
    for turn in range(kills + SPARE_KILLS):
        before_launch()
        application.launch()
        cluster.wait_until_in_sync()
        output.await_progress()
        node = NODE_IDS[turn % len(NODE_IDS)]
        cluster.kill_and_await_leaders(node)
        output.await_progress()
        output.freeze_writer_in_a_transaction()
        application.kill()
        cluster.start(node)
        if turn + 1 >= kills and output.aborted():
            return


def test_a_streams_word_count_is_exact(cluster: Cluster, tmp_path: Path, kills: int) -> None:
    rng, sent = random.Random(1), Counter[str]()

    def line() -> str:
        words = rng.choices(WORDS, k=WORDS_A_LINE)
        sent.update(words)
        return " ".join(words)

    for topic in ("lines", "counts"):
        create_topic(cluster.address, topic, PARTITIONS)
    settings = STREAMS_SETTINGS | {"bootstrap.servers": cluster.address, "state.dir": tmp_path}
    arguments = properties(settings).splitlines()
    with (
        Application(tmp_path / "streams", "WordCount", *arguments) as streams,
        closing(Output(cluster.address, "counts", PARTITIONS, streams)) as output,
    ):
        producer = BackgroundProducer(cluster.address, line)
        try:
            producer.add("lines", PARTITIONS)
            run_under_faults(cluster, streams, output, kills)
        finally:
            producer.stop()
        assert sum(producer.ends().values()) * WORDS_A_LINE == sent.total()

        # These follow every other word, on each way from an input to an output partition.
        last = [f"last-{word}" for word in WORDS]
        for partition in range(PARTITIONS):
            kcat(
                cluster.address, "-P", "-t", "lines", "-p", partition, stdin=" ".join(last).encode()
            )
            sent.update(last)
        streams.launch()
        final = {(word.encode(), b"%d" % PARTITIONS) for word in last}
        output.wait_until(
            "the last counts", lambda: final <= {(r.key, r.value) for r in output.records}
        )

        counts = defaultdict(list)
        for record in output.records:
            counts[record.key].append(record.value)
        assert counts == {
            word.encode(): [b"%d" % (n + 1) for n in range(total)] for word, total in sent.items()
        }
        assert output.aborted(), "no kill met an open transaction"

    topics = {topic for topic, _ in cluster.wait_until_in_sync().partitions}
    assert {"repartition", "changelog"} <= {topic.rsplit("-")[-1] for topic in topics}


def test_kafkas_copier_copies_exactly(cluster: Cluster, tmp_path: Path, kills: int) -> None:
    for topic in ("in", "out"):
        create_topic(cluster.address, topic, 1)
    common = (
        *("--broker-list", cluster.address, "--input-topic", "in", "--input-partition", 0),
        *("--output-topic", "out", "--consumer-group", "copier", "--transactional-id", "copier"),
    )
    main_class = "org.apache.kafka.tools.TransactionalMessageCopier"
    slowly = (*common, "--transaction-size", 3, "--enable-random-aborts")
    sent: list[Record] = []

    def fence() -> None:
        """The copier asks for its offset first, which waits out the transaction it left open."""
        with closing(
            ConfluentProducer(Settings(cluster.address, "copier", "", 60_000))
        ) as successor:
            successor.step("init")

    def prepare() -> None:
        fence()
        offsets = range(len(sent), len(output.records) + BACKLOG)
        records = [Record(0, offset, None, b"%d" % offset) for offset in offsets]
        Confluent().produce(cluster.address, "in", records, "none")
        sent.extend(records)

    with (
        Application(tmp_path / "copier", main_class, *slowly) as copier,
        closing(Output(cluster.address, "out", 1, copier)) as output,
    ):
        run_under_faults(cluster, copier, output, kills, prepare)
        fence()
        copier.arguments = (*common, "--transaction-size", BACKLOG // 10)
        copier.launch()
        output.wait_until("the last record", lambda: output.records[-1].value == sent[-1].value)
        assert [r.value for r in output.records] == [r.value for r in sent]
        assert output.aborted()
