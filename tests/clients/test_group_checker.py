"""The group tests' checker passes a sound history, and fails each kind of unsound one."""

from contextlib import closing

import pytest

from groups.history import Event, History, Violation
from groups.programs import kcat_event
from groups.timeline import Timeline
from harness.wait import wait_for

START = "a assign t:0 t:1; a record t:0 0; a record t:0 1; broker committed t:0 1"


def follow(steps: str) -> History:
    history = History()
    for step in f"{START}; {steps}".split("; "):
        history.apply(Event(0, *step.split(" ", 1)))
    return history


@pytest.mark.parametrize("release", ["a revoke t:0", "a exit"])
def test_a_released_partition_may_be_read_again_from_its_commit(release: str) -> None:
    history = follow(f"{release}; b assign t:0; b record t:0 1; b record t:0 2")
    assert history.shares()["b"] == {"t:0"}
    assert history.missing({"t:0": 3}) == {}


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("b assign t:0", "a still owns t:0"),
        ("a revoke t:1; b assign t:1 t:0", "a still owns t:0"),
        ("b revoke t:0; b exit; c assign t:0", "a still owns t:0"),
        ("b record t:0 2", "a owns it"),
        ("a revoke t:0; a record t:0 2", "nobody owns it"),
        ("a exit; b assign t:0; b record t:0 0", "had committed 1"),
        ("a record t:0 3; broker committed t:0 4", r"nobody consumed .*\[2\]"),
        ("a panic", "no event"),
    ],
)
def test_a_broken_rule_is_found(steps: str, message: str) -> None:
    with pytest.raises(Violation, match=message):
        follow(steps)


def test_records_that_nobody_consumed_are_found() -> None:
    assert follow("a record t:0 3").missing({"t:0": 5, "t:1": 1}) == {"t:0": [2, 4], "t:1": [0]}


@pytest.mark.parametrize(
    ("steps", "even"),
    [
        ("b assign t:2 t:3", True),
        ("b assign t:2", False),
        ("b assign t:2 t:3 u:0", False),
        ("a assign t:2; b assign t:3", False),
        ("a assign t:2 t:3", False),
        ("b assign t:2; c assign t:3", False),
    ],
)
def test_only_even_and_complete_shares_count_as_settled(steps: str, even: bool) -> None:
    assert follow(steps).is_shared_evenly({"a", "b"}, {"t:0", "t:1", "t:2", "t:3"}) == even


def test_lines_keep_the_order_in_which_they_were_finished() -> None:
    events: list[Event] = []
    with closing(Timeline()) as timeline:
        a, b = timeline.writer("a", kcat_event), timeline.writer("b")
        a.send(b"% Waiting for group rebalance\n% Group g rebalanced (memberid m): revoked: t [0]")
        b.send(b"assign t:1\n")
        a.send(b", t [1]\n")

        def both_arrived() -> bool:
            events.extend(timeline.take())
            return len(events) >= 2

        wait_for("two events", both_arrived)
    assert [(e.member, e.line) for e in events] == [("b", "assign t:1"), ("a", "revoke t:0 t:1")]
