"""The web console, in headless Chromium. With SCREENSHOTS=DIR it also saves pictures."""

import os
import shutil
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime

import pytest
from confluent_kafka import Consumer, Producer
from playwright.sync_api import Page, expect, sync_playwright

from conftest import Brokers
from harness.brokers.cluster import Cluster
from harness.brokers.ringmill import Ringmill
from harness.protocol.confluent import create_topic
from harness.wait import TIMEOUT_S

MARKUP = "<img src=x onerror=document.title='driven'>"


@pytest.fixture
def page() -> Iterator[Page]:
    expect.set_options(timeout=TIMEOUT_S * 1000)
    flags = ["--disable-background-networking", "--disable-gpu"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(timezone_id="UTC", viewport={"width": 1280, "height": 900})
        faults: list[Exception] = []
        page.on("pageerror", lambda fault: faults.append(fault))
        yield page
        assert not faults
        assert page.locator("img").count() == 0


def screenshot(page: Page, name: str) -> None:
    if directory := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{directory}/{name}.png", full_page=True)


def test_topics_records_and_groups(page: Page, brokers: Brokers) -> None:
    broker = brokers.start()
    page.goto(f"http://{broker.http_address}/#/topics")
    page.fill("[name=topic]", "no spaces")
    page.get_by_role("button", name="Create").click()
    expect(page.locator("output")).to_contain_text("may hold only")
    page.fill("[name=topic]", "events")
    page.get_by_role("button", name="Create").click()
    expect(page.locator("output")).to_contain_text("Created")

    producer = Producer({"bootstrap.servers": broker.address})
    start = datetime(2024, 5, 1, tzinfo=UTC).timestamp()
    for number in range(60):
        at_ms = int(start + 60 * number) * 1000
        producer.produce("events", f'{{"n": {2**63 + number}}}', f"k{number}", timestamp=at_ms)
    assert producer.flush(TIMEOUT_S) == 0

    page.get_by_role("link", name="events").click()
    keys = page.locator(".records td:nth-child(3)")
    expect(keys.first).to_have_text("k35")
    expect(page.locator(".records")).to_contain_text(str(2**63 + 35))
    page.fill("[name=offset]", "3")
    page.get_by_role("button", name="Show").click()
    expect(keys.first).to_have_text("k3")
    page.click("[name=next]")
    expect(keys.first).to_have_text("k28")
    page.fill("[name=time]", "2024-05-01T00:09:30")
    page.get_by_role("button", name="Show").click()
    expect(keys.first).to_have_text("k10")

    page.click("[name=live]")
    expect(keys.first).to_have_text("k59")
    page.fill("[name=key]", MARKUP)
    page.fill("[name=value]", MARKUP)
    page.get_by_role("button", name="Produce").click()
    expect(keys.first).to_have_text(MARKUP)
    screenshot(page, "topic")

    settings = {"bootstrap.servers": broker.address, "group.id": MARKUP, "client.id": "reader"}
    settings |= {"auto.offset.reset": "earliest", "enable.auto.commit": "false"}
    with closing(Consumer(settings)) as consumer:
        consumer.subscribe(["events"])
        first = consumer.poll(TIMEOUT_S)
        assert first is not None
        consumer.commit(message=first, asynchronous=False)
        page.get_by_role("link", name="Groups").click()
        page.get_by_role("link", name=MARKUP).click()
        expect(page.locator("h1")).to_have_text(MARKUP)
        expect(page.locator(".figure", has_text="Lag")).to_have_text("Lag60")
        expect(page.locator(".card", has_text="Members")).to_contain_text("events 0")
        screenshot(page, "group")

    broker.kill()
    expect(page.locator("#trouble")).to_have_text("The broker does not answer.")


def test_the_picture_of_a_cluster_follows_its_load_and_its_nodes(
    page: Page, cluster: Cluster
) -> None:
    shown = cluster.nodes[1]
    assert isinstance(shown, Ringmill)
    create_topic(shown.address, "busy", 6)
    page.goto(f"http://{shown.http_address}/")
    expect(page.locator(".node .replica")).to_have_count(18)
    expect(page.locator(".replica.leads")).to_have_count(6)

    producer = Producer({"bootstrap.servers": shown.address})
    latency = page.locator(".card", has_text="Produce latency").locator(".legend")
    while not (page.locator(".replica.busy").count() and "s" in latency.inner_text()):
        producer.produce("busy", "value", partition=0)
        assert producer.flush(TIMEOUT_S) == 0
    screenshot(page, "cluster")

    cluster.nodes[3].kill()
    expect(page.locator(".figure", has_text="Nodes active")).to_contain_text("2 of 3")
    expect(page.locator(".node", has_text="Node 3")).to_contain_text("fenced")
