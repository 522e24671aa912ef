"""What the console's tests share."""

import json
import os
import subprocess
import threading
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka import Producer
from playwright.sync_api import Locator, Page

from harness.brokers.ringmill import Ringmill
from harness.paths import broker_binary
from harness.wait import TIMEOUT_S

MARKUP = "<img src=x onerror=document.title='driven'>"
PASSWORD = "s3cret-of-all"


def api(broker: Ringmill, path: str, body: object = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    with urllib.request.urlopen(f"http://{broker.http_address}/{path}", data, TIMEOUT_S) as reply:
        return json.load(reply)


def fill(broker: Ringmill, topic: str, partitions: int, count: int) -> None:
    """Record n has the key kn, and is in partition n modulo `partitions`, n minutes into 2024."""
    api(broker, f"topics/{topic}", {"partitions": partitions})
    producer = Producer({"bootstrap.servers": broker.address})
    for n in range(count):
        value, at_ms = json.dumps({"user": {"id": n}}), 1_704_067_200_000 + 60_000 * n
        producer.produce(
            topic, value, f"k{n}", n % partitions, timestamp=at_ms, headers={"h": f"h{n}"}
        )
    assert producer.flush(TIMEOUT_S) == 0


def administer(broker: Ringmill, words: str, given: str = "", user: str = "admin") -> None:
    command = [str(broker_binary()), *words.split(), "-b", broker.address]
    env = os.environ | ({"RINGMILL_USER": user, "RINGMILL_PASSWORD": PASSWORD} if user else {})
    subprocess.run(command, input=given, text=True, env=env, timeout=TIMEOUT_S, check=True)


@contextmanager
def producing(address: str, topic: str, rate: int) -> Iterator[None]:
    ended = threading.Event()

    def produce() -> None:
        producer = Producer(
            {"bootstrap.servers": address, "client.id": MARKUP, "enable.idempotence": True}
        )
        began, sent = time.monotonic(), 0
        while not ended.wait(0.02):
            due = int((time.monotonic() - began) * rate)
            for _ in range(sent, due):
                producer.produce(topic, "value")
            sent = due
            producer.poll(0)
        producer.flush(1)

    thread = threading.Thread(target=produce)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def visit(page: Page, broker: Ringmill, place: str = "") -> None:
    page.goto(f"http://{broker.http_address}/#/{place}")


def field(page: Page, label: str) -> Locator:
    return page.get_by_label(label, exact=True)


def press(page: Page, name: str) -> None:
    page.get_by_role("button", name=name, exact=True).click()


def answer(page: Page, question: str, action: str) -> None:
    page.get_by_role("dialog", name=question).get_by_role("button", name=action).click()


def figure(page: Page, label: str) -> Locator:
    return page.locator(".figure", has=page.get_by_text(label, exact=True)).locator("b")


def column(page: Page, rows: str, title: str) -> Locator:
    return page.locator(f'.{rows} td[data-title="{title}"]')


def screenshot(page: Page, name: str) -> None:
    """Only with SCREENSHOTS=DIR."""
    if directory := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{directory}/{name}.png", full_page=True)
