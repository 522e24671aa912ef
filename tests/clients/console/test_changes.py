"""Lists, and changing topics and groups."""

from contextlib import closing

from confluent_kafka import Consumer
from playwright.sync_api import Page, expect

from console.support import (
    MARKUP,
    answer,
    api,
    column,
    field,
    figure,
    fill,
    press,
    screenshot,
    visit,
)
from harness.brokers.ringmill import Ringmill
from harness.wait import TIMEOUT_S


def test_a_topic_from_creation_to_deletion(page: Page, broker: Ringmill) -> None:
    visit(page, broker, "topics")
    for name, outcome in [
        ("no spaces", "may hold only"),
        ("..", 'the name ".."'),
        ("t", "Created"),
    ]:
        field(page, "Name").fill(name)
        press(page, "Create")
        expect(page.locator("output")).to_contain_text(outcome)
    fill(broker, "t", 1, 30)
    api(broker, "topics/t/commit", {"group": "g", "next_offset": 10})
    row = page.get_by_role("row").filter(has=page.get_by_role("link", name="t", exact=True))
    expect(row.locator("[data-title='On disk']")).to_contain_text("kB")
    expect(row.locator("[data-title=Groups]")).to_have_text("1")
    screenshot(page, "topics")
    row.get_by_role("link").click()
    page.get_by_label("Topic").get_by_role("link", name="Groups").click()
    expect(column(page, "groups", "Lag")).to_have_text(["20"])

    page.get_by_role("link", name="Settings").click()
    press(page, "retention.ms")
    for value, outcome in [("soon", "retention.ms"), ("-1", "Changed")]:
        field(page, "New value").fill(value)
        press(page, "Save")
        answer(page, "retention.ms of topic t", "Change")
        expect(page.locator("output", has_text=outcome)).to_be_visible()
    assert api(broker, "topics/t")["configs"]["retention.ms"] == "-1"
    field(page, "Partitions in all").fill("520")
    press(page, "Add partitions")
    answer(page, "topic t 520 partitions", "Add")
    expect(figure(page, "Partitions")).to_have_text("520")
    field(page, "Delete records before").select_option("An offset")
    field(page, "Offset").fill("12")
    field(page, "Partition").fill("0")
    press(page, "Trim")
    screenshot(page, "settings")
    answer(page, "Delete 12 offsets of topic t", "Delete")
    expect(figure(page, "Offsets held")).to_have_text("18")

    press(page, "Delete topic")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)
    page.get_by_role("link", name="Partitions").click()
    expect(column(page, "partitions", "Partition")).to_have_count(520)
    page.go_back()
    press(page, "Delete topic")
    answer(page, "Delete topic t", "Delete")
    expect(column(page, "topics", "Topic")).to_have_text(["__consumer_offsets"])


def test_a_group_is_shown_reset_and_deleted(page: Page, broker: Ringmill) -> None:
    fill(broker, "t", 1, 60)
    settings = {"bootstrap.servers": broker.address, "group.id": MARKUP, "client.id": "reader"}
    settings |= {"auto.offset.reset": "earliest", "enable.auto.commit": "false"}
    with closing(Consumer(settings)) as consumer:
        consumer.subscribe(["t"])
        first = consumer.poll(TIMEOUT_S)
        assert first is not None
        consumer.commit(message=first, asynchronous=False)
        visit(page, broker, "groups")
        page.get_by_role("link", name=MARKUP).click()
        expect(page.locator("h1")).to_have_text(MARKUP)
        expect(figure(page, "Lag")).to_have_text("59")
        expect(figure(page, "Last commit")).to_contain_text("ago")
        expect(figure(page, "Behind by")).to_contain_text(" d")
        expect(column(page, "partitions", "Owner")).to_have_text(["reader at 127.0.0.1"])
        expect(page.locator("main")).to_contain_text("Last rebalance: 20")
        screenshot(page, "group")
        press(page, "Preview reset")
        expect(page.locator("output .bad")).to_contain_text("member")

    expect(figure(page, "State")).to_have_text("Empty")
    field(page, "Reset to").select_option("A time")
    field(page, "Time").fill("2024-01-01T00:40")
    press(page, "Preview reset")
    expect(page.locator("dialog td")).to_have_text(["0", "1", "40", "+39"])
    answer(page, "in topic t", "Reset")
    expect(figure(page, "Lag")).to_have_text("20")
    press(page, "Delete group")
    answer(page, MARKUP, "Delete")
    expect(page.locator("main")).to_contain_text("No groups.")
    visit(page, broker, "groups/.")
    expect(page.locator("#trouble")).to_contain_text('the name "."')


def test_lists_sort_filter_and_page_by_keyboard_and_on_a_phone(
    page: Page, broker: Ringmill
) -> None:
    fill(broker, "t", 1, 120)
    for n in range(120):
        api(broker, "topics/t/commit", {"group": f"g{n}", "next_offset": 119 - n})
    page.set_viewport_size({"width": 360, "height": 740})
    visit(page, broker, "groups")
    names = column(page, "groups", "Group")
    expect(names).to_have_text([f"g{n}" for n in range(119, 19, -1)])
    expect(column(page, "groups", "Lag").first).to_be_in_viewport(ratio=1)
    screenshot(page, "phone-groups")
    field(page, "Filter groups").focus()
    for key in ["Tab", "Enter"]:
        page.keyboard.press(key)
    expect(names).to_have_count(20)
    field(page, "Filter groups").fill("G11")
    for key in ["Tab", "Enter"]:
        page.keyboard.press(key)
    expected = ["g11", *(f"g{n}" for n in range(110, 120))]
    expect(names).to_have_text(expected)
    expect(page.get_by_role("button", name="Group")).to_be_focused()
    page.reload()
    expect(names).to_have_text(expected)
    names.first.get_by_role("link").press("Enter")
    expect(figure(page, "Lag")).to_have_text("12")
    page.go_back()
    expect(names).to_have_text(expected)

    for place, ready in [
        ("", ".core"),
        ("clients", ".transactions"),
        ("topics", "td"),
        ("topics/t", ".value"),
    ]:
        visit(page, broker, place)
        expect(page.locator(ready).first).to_be_visible()
        fits = "(all) => all.every((it) => it.scrollWidth <= it.clientWidth)"
        assert page.locator("html, .card").evaluate_all(fits), place
    screenshot(page, "phone-topic")
