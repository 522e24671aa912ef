"""Browsing, searching, following and producing records."""

import re
import struct
import zlib

import pytest
from confluent_kafka import Producer
from playwright.sync_api import Page, Route, expect

from console.support import (
    MARKUP,
    answer,
    api,
    column,
    field,
    fill,
    press,
    producing,
    screenshot,
    visit,
)
from harness.brokers.ringmill import Ringmill
from harness.wait import TIMEOUT_S, wait_for


def keys(numbers: range) -> list[str]:
    return [f"k{n}" for n in numbers]


def test_values_are_shown_as_they_are_stored(page: Page, broker: Ringmill) -> None:
    texts = ['{"eth":1.000000000000000001}', "1.10", "12e45678", '{"a":1,"a":2}', "null", MARKUP]
    producer = Producer({"bootstrap.servers": broker.address})
    for value in [*texts, None, "", struct.pack(">i", 42)]:
        producer.produce("t", value, MARKUP, headers={MARKUP: b"\xff\x00"})
    assert producer.flush(TIMEOUT_S) == 0
    visit(page, broker, "topics/t?from=earliest")
    expect(page.locator(".value code")).to_have_text([*texts, "00 00 00 2a"])
    expect(page.locator(".value .badge")).to_have_text(["tombstone", "empty", "bytes"])
    expect(page.locator(".headers").first).to_have_text(f"{MARKUP}: bytesff 00")
    screenshot(page, "values")

    field(page, "Show values as").select_option("JSON")
    shown = page.locator(".value code").all_text_contents()
    assert shown[0] == '{\n  "eth": 1.000000000000000001\n}'
    assert shown[1:6] == ["1.10", "12e45678", '{\n  "a": 1,\n  "a": 2\n}', "null", MARKUP]
    field(page, "Show values as").select_option("Hex")
    expect(page.locator(".value").nth(1)).to_have_text("bytes31 2e 31 30")
    field(page, "Show values as").select_option("Number")
    page.get_by_role("link", name="0@8").click()
    page.reload()
    expect(page.locator(".value code").first).to_have_text("42")
    visit(page, broker, "topics/t/0/9")
    expect(page.locator("main")).to_contain_text("no record at offset 9")


def test_the_newest_readable_records_are_found(page: Page, broker: Ringmill) -> None:
    producer = Producer(
        {
            "bootstrap.servers": broker.address,
            "transactional.id": MARKUP,
            "message.max.bytes": 2_000_000,
        }
    )
    producer.init_transactions(TIMEOUT_S)

    def send(topic: str, numbers: range, value: str = "v") -> None:
        producer.begin_transaction()
        for key in keys(numbers):
            producer.produce(topic, value, key)
        assert producer.flush(TIMEOUT_S) == 0

    send("large", range(6), "x" * 999_000)
    producer.commit_transaction(TIMEOUT_S)
    visit(page, broker, "topics/large")
    expect(page.locator(".key")).to_have_text(keys(range(5, -1, -1)))
    expect(page.locator(".value .badge").first).to_have_text("the first 1,024 of 999,000 bytes")
    page.get_by_role("link", name="0@5").click()
    assert page.locator("section > .value code").inner_text() == "x" * 999_000

    send("t", range(10))
    producer.commit_transaction(TIMEOUT_S)
    send("t", range(10, 40))
    producer.abort_transaction(TIMEOUT_S)
    send("t", range(40, 190))
    visit(page, broker, "topics/t")
    expect(page.locator(".key")).to_have_text(keys(range(9, -1, -1)))
    visit(page, broker, "topics/t?uncommitted=yes")
    expect(page.locator(".key").first).to_have_text("k189")
    visit(page, broker, "clients")
    expect(column(page, "transactions", "Transactional id")).to_have_text([MARKUP])


def test_a_compacted_topic_shows_what_is_left(page: Page, broker: Ringmill) -> None:
    configs = {
        "cleanup.policy": "compact",
        "segment.ms": 100,
        "min.cleanable.dirty.ratio": 0,
        "max.compaction.lag.ms": 100,
    }
    api(broker, "topics/t", {"configs": configs})
    api(
        broker,
        "topics/t/produce",
        {
            "records": [{"key": "old", "value": 0}]
            + [{"key": "new", "value": n} for n in range(1, 2000)]
        },
    )

    def is_compacted() -> bool:
        api(broker, "topics/t/produce", {"key": "new", "value": "last"})
        return bool(api(broker, "topics/t/consume?offset=1")["messages"][0]["offset"] >= 1999)

    wait_for("compaction", is_compacted, interval=2)
    visit(page, broker, "topics/t")
    expect(page.locator(".value").first).to_have_text('"last"')
    expect(page.locator(".key").last).to_have_text("old")


def test_paging_goes_both_ways_and_keeps_its_place(page: Page, broker: Ringmill) -> None:
    fill(broker, "t", 3, 70)
    visit(page, broker, "topics/t")
    shown = page.locator(".key")
    expect(shown).to_have_text(keys(range(69, 44, -1)))
    screenshot(page, "topic")
    press(page, "Older")
    expect(shown).to_have_text(keys(range(44, 19, -1)))
    press(page, "Older")
    expect(shown).to_have_text(keys(range(19, -1, -1)))
    expect(page.get_by_role("button", name="Older")).to_be_disabled()
    press(page, "Newer")
    expect(shown).to_have_text(keys(range(44, 19, -1)))
    page.reload()
    expect(shown).to_have_text(keys(range(44, 19, -1)))
    page.get_by_role("link", name="2@6").click()
    expect(page.locator("h1")).to_contain_text("offset 6")
    page.go_back()
    expect(shown).to_have_text(keys(range(44, 19, -1)))
    wait_for("the scroll position", lambda: page.evaluate("scrollY") > 0)
    page.go_back()
    expect(shown.first).to_have_text("k19")

    field(page, "From").select_option("A time")
    field(page, "Time").fill("2024-01-01T00:09:30")
    press(page, "Search")
    expect(shown).to_have_text(keys(range(10, 35)))
    field(page, "From").select_option("An offset")
    field(page, "Offset").fill("20")
    field(page, "Partition").fill("1")
    press(page, "Search")
    expect(shown).to_have_text(keys(range(61, 70, 3)))


def test_search_by_key_text_header_and_field(page: Page, broker: Ringmill) -> None:
    fill(broker, "t", 3, 3000)
    shown = page.locator(".key")
    for query, expected in [
        ("text=: 299", [*keys(range(2999, 2989, -1)), "k299"]),
        ("header=h&header_value=h7", ["k7"]),
        ("field=user.id&field_value=12", ["k12"]),
        *[(f"key=k{n}", [f"k{n}"]) for n in range(3)],
    ]:
        visit(page, broker, f"topics/t?{query}")
        # Matches are shown as they are found, and the partitions are searched side by side.
        expect(shown).to_have_count(len(expected))
        assert sorted(shown.all_inner_texts()) == sorted(expected)
    for value in [1, 2]:
        partition = api(broker, "topics/t/produce", {"key": "é", "value": value})["partition"]
    field(page, "Key").fill("é")
    field(page, "Key").press("Enter")
    expect(page.locator(".value")).to_have_text(["2", "1"])
    assert api(broker, "topics/t/latest?key=%C3%A9")["value"]["text"] == "2"
    visit(page, broker, "topics/t?key=é&from=latest")
    expect(page.locator("main")).to_contain_text(f"Only partition {partition} was read")


@pytest.mark.timeout(300)
def test_a_long_search_shows_its_progress_and_stops(page: Page, broker: Ringmill) -> None:
    producer = Producer(
        {"bootstrap.servers": broker.address, "compression.type": "zstd", "batch.num.messages": 500}
    )
    for n in range(90_000):
        producer.produce("t", f"{zlib.crc32(str(n).encode())} " * 100, f"k{n}")
    assert producer.flush(TIMEOUT_S) == 0
    steps: list[Route] = []
    # The second step waits, so that the search is still under way however fast the machine is.
    page.route(
        "**/search",
        lambda route: (
            steps.append(route)
            if "offsets" in str(route.request.post_data) and not steps
            else route.continue_()
        ),
    )
    visit(page, broker, "topics/t?key=k0")
    expect(page.locator("progress")).to_be_visible()
    press(page, "Stop")
    expect(page.locator("main")).to_contain_text(re.compile(r"Stopped\. Searched [\d,]+ offsets"))
    page.unroute("**/search")
    # A search stops by itself after 30 s, which a slow machine can need more than once.
    while not page.locator(".key").count():
        with page.expect_response("**/search"):
            press(page, "Older")
        stop = page.get_by_role("button", name="Stop", exact=True)
        expect(stop).to_be_hidden(timeout=2 * TIMEOUT_S * 1000)
    expect(page.locator(".key")).to_have_text(["k0"])


def test_a_tail_accounts_for_every_record(page: Page, broker: Ringmill) -> None:
    fill(broker, "t", 2, 4)
    visit(page, broker, "topics/t")
    press(page, "Live tail")
    status = page.locator("output", has_text="arrived")
    expect(status).to_contain_text("0 records arrived")
    with producing(broker.address, "t", 500):
        expect(status).to_contain_text(
            re.compile(r"\d,\d{3} records arrived. The newest 200 are shown")
        )
    api(broker, "topics/t/produce", {"records": [{"value": 0}] * 10_000})
    api(broker, "topics/t/produce", {"key": "last", "value": 0, "partition": 0})
    expect(page.locator(".key").first).to_have_text("last")
    expect(status).to_contain_text("skipped")
    counts = re.findall(r"([\d,]+) (?:records arrived|offsets skipped)", status.inner_text())
    ends = [it["high_watermark"] for it in api(broker, "topics/t")["partitions"]]
    assert sum(int(it.replace(",", "")) for it in counts) == sum(ends) - 4

    field(page, "Partition").fill("1")
    field(page, "Partition").blur()
    places = column(page, "records", "Record")
    expect(places).to_have_text([f"1@{ends[1] - n}" for n in range(1, 26)])
    api(broker, "topics/t/produce", {"value": 0, "partition": 1})
    expect(places.first).to_have_text(f"1@{ends[1]}")
    press(page, "Older")
    expect(places.first).to_have_text(f"1@{ends[1] - 26}")


def test_produce_stores_what_was_typed_once(page: Page, broker: Ringmill) -> None:
    api(broker, "topics/t", {})
    visit(page, broker, "topics/t")
    page.get_by_text("Produce a record").click()
    field(page, "New key").fill("k")
    field(page, "New value").fill("one\n two")
    field(page, "New headers").fill("a: b: c\n\nd:")
    page.get_by_role("button", name="Produce").dblclick(delay=100)
    expect(page.locator(".value")).to_have_count(1)
    field(page, "Value is").select_option("Hex")
    press(page, "Produce")
    expect(page.locator("output .bad")).to_contain_text("Hex is pairs")
    field(page, "New value").fill("00 fF")
    press(page, "Produce")
    expect(page.locator(".value")).to_have_count(2)
    field(page, "Value is").select_option("A tombstone")
    press(page, "Produce")
    answer(page, "tombstone for key k in topic t", "Produce")
    expect(page.locator(".value")).to_have_count(3)
    stored = api(broker, "topics/t/consume")["messages"]
    assert [it["value"] for it in stored] == ["one\n two", "AP8=", None]
    assert stored[0]["headers"] == [{"key": "a", "value": "b: c"}, {"key": "d", "value": ""}]

    page.request.delete(f"http://{broker.http_address}/topics/t")
    field(page, "Value is").select_option("Text")
    press(page, "Produce")
    expect(page.locator("output .bad")).to_contain_text("is no topic t")
    expect(page.locator("#trouble")).to_contain_text("is no topic t")
    assert "t" not in [it["topic"] for it in api(broker, "topics")["topics"]]
