"""Members come and go while records flow. `groups/history.py` has the rules they must keep."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path

import pytest

from conftest import Brokers
from groups import Rebalance
from groups.group import INTERVAL_MS, LONG_SESSION_MS, SHORT_SESSION_MS, Group
from groups.history import Violation
from groups.programs import PROGRAMS, Program
from harness.brokers.kafka import Kafka
from harness.brokers.ringmill import set_flags
from harness.process.jvm import SHORT_LIVED
from harness.protocol.confluent import create_topic

pytestmark = pytest.mark.timeout(300)

# Kafka refuses our timings unless its bounds on them are widened.
KAFKA_BOUNDS = {
    "group.consumer.min.session.timeout.ms": SHORT_SESSION_MS,
    "group.consumer.max.session.timeout.ms": LONG_SESSION_MS,
    "group.consumer.min.heartbeat.interval.ms": INTERVAL_MS,
}


def broker_settings(consumer_session_ms: int) -> dict[str, int]:
    return {
        "group.consumer.session.timeout.ms": consumer_session_ms,
        "group.consumer.heartbeat.interval.ms": INTERVAL_MS,
    }


def cases(able: Callable[[Program], bool], *unwanted: Rebalance) -> pytest.MarkDecorator:
    pairs = [
        (client, rebalance)
        for client, program in PROGRAMS.items()
        for rebalance in program.rebalances
        if able(program) and rebalance not in unwanted
    ]
    return pytest.mark.parametrize(("client", "rebalance"), pairs)


@pytest.fixture
def consumer_session_ms() -> int:
    return LONG_SESSION_MS


@pytest.fixture(scope="module")
def kafka(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable[[int], Kafka]]:
    """Kafka is slow to start, so the tests that want the same session timeout share one."""
    with ExitStack() as cleanup:

        @cache
        def start(session_ms: int) -> Kafka:
            settings = broker_settings(session_ms) | KAFKA_BOUNDS
            broker = Kafka(tmp_path_factory.mktemp("kafka"), settings, SHORT_LIVED)
            cleanup.enter_context(broker).start()
            return broker

        yield start


@pytest.fixture
def address(
    brokers: Brokers,
    kafka: Callable[[int], Kafka],
    consumer_session_ms: int,
    pytestconfig: pytest.Config,
) -> str:
    if pytestconfig.getoption("kafka"):
        return kafka(consumer_session_ms).address
    settings = broker_settings(consumer_session_ms)
    return brokers.start(*set_flags(settings)).address


@pytest.fixture
def group(address: str, name: str, tmp_path: Path) -> Iterator[Group]:
    with closing(Group(address, f"{name}-", tmp_path)) as group:
        yield group
        # pytest shows this only if the test failed.
        print(group.report())


@cases(lambda _: True)
@pytest.mark.parametrize("consumer_session_ms", [SHORT_SESSION_MS], ids=["short"])
def test_members_join_leave_and_are_killed(group: Group, client: str, rebalance: Rebalance) -> None:
    topic = f"{group.name}in"
    group.add_topic(topic)

    # The first to join leads a classic group, so the kill also takes the leader.
    group.join("a", client, rebalance, topic, session_ms=SHORT_SESSION_MS)
    group.settle()
    group.join("b", client, rebalance, topic)
    group.join("c", client, rebalance, topic)
    described = group.settle()
    assert described.type.name == ("CONSUMER" if rebalance == "consumer" else "CLASSIC")
    assert (described.partition_assignor == "cooperative-sticky") == (rebalance == "cooperative")

    group.leave("b")
    group.settle()

    # The newcomer starts a rebalance that has to wait for the dead member.
    group.kill("a")
    group.join("d", client, rebalance, topic)
    group.settle()
    group.finish()


@cases(lambda program: program.static, "cooperative")
def test_a_static_member_restarts_and_nothing_else_moves(
    group: Group, client: str, rebalance: Rebalance
) -> None:
    topic = f"{group.name}in"
    group.add_topic(topic)
    for name in "ab":
        group.join(name, client, rebalance, topic, static=True)
        described = group.settle()
    assert {m.group_instance_id for m in described.members} == {"instance-a", "instance-b"}
    shares = group.history.shares()

    # Under KIP-848 an instance id stays taken until its holder says that it is leaving.
    halt_leader = group.leave if rebalance == "consumer" else group.kill
    for name, halt in (("b", group.leave), ("a", halt_leader)):
        earlier = len(group.history.moves)
        halt(name)
        group.join(name, client, rebalance, topic, static=True)
        group.settle()
        assert group.history.shares() == shares
        assert {event.member for event in group.history.moves[earlier:]} == {name}
    group.finish()


@cases(lambda program: program.regex, "cooperative")
def test_a_regex_finds_old_and_new_topics(
    address: str, group: Group, client: str, rebalance: Rebalance
) -> None:
    group.add_topic(f"{group.name}in-1")
    create_topic(address, f"{group.name}in-other", 1)
    for name in "ab":
        group.join(name, client, rebalance, f"^{group.name}in-[0-9]+")
    group.settle()

    group.add_topic(f"{group.name}in-2")
    group.settle()
    group.finish()


@cases(lambda program: "consumer" in program.rebalances, "consumer")
def test_a_group_rolls_to_the_consumer_protocol_and_back(
    group: Group, client: str, rebalance: Rebalance
) -> None:
    if rebalance == "cooperative" and not PROGRAMS[client].upgrades_cooperative:
        pytest.skip("Kafka does not convert this client's cooperative groups")
    topic = f"{group.name}in"
    group.add_topic(topic)
    for name in "ab":
        group.join(name, client, rebalance, topic)
    assert group.settle().type.name == "CLASSIC"

    steps: list[tuple[str, Rebalance, str]] = [
        ("a", "consumer", "CONSUMER"),
        ("b", "consumer", "CONSUMER"),
        ("a", rebalance, "CONSUMER"),
        ("b", rebalance, "CLASSIC"),
    ]
    for name, new_rebalance, group_type in steps:
        group.leave(name)
        group.join(name, client, new_rebalance, topic)
        assert group.settle().type.name == group_type
    group.finish()


def test_a_second_owner_fails_the_check(group: Group) -> None:
    group.add_topic("shared")
    group.join("a", "franz_go", "eager", "shared")
    group.settle()

    # A member of another group gets every partition too, as it would from a faulty coordinator.
    group.name = "another"
    group.join("b", "franz_go", "eager", "shared")
    with pytest.raises(Violation, match="a still owns"):
        group.settle()
