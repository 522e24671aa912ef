"""How fast the console opens, and whether its search shows in the latency of writes."""

import http.client
import json
import os
import shutil
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from typing import Any

from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from playwright.sync_api import sync_playwright

from harness.errors import Failure
from side_by_side.bench import Bench
from side_by_side.report import Measurement
from side_by_side.workloads import LATENCY

TOPICS = 5000
# What shows that each page can be used.
PAGES = {"": ".core", "topics": ".topics td", "topics/t0": "text=No records."}
SEARCHED_RECORDS = 200_000


def post(connection: http.client.HTTPConnection, path: str, body: object) -> Any:
    connection.request("POST", path, json.dumps(body))
    reply = connection.getresponse()
    if reply.status != 200:
        raise Failure(f"{path} answered {reply.status}: {reply.read()!r}")
    return json.load(reply)


def opening_times(bench: Bench, topics: int) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {place: [] for place in PAGES}
    with bench.ringmill(*bench.one_core()) as broker, sync_playwright() as playwright:
        broker.start()
        admin = AdminClient({"bootstrap.servers": broker.address})
        for created in admin.create_topics([NewTopic(f"t{n}", 1) for n in range(topics)]).values():
            created.result()
        flags = ["--disable-background-networking", "--disable-gpu"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        bench.settle()
        for place, selector in [*PAGES.items()] * bench.options.repeats:
            with browser.new_page() as page:
                began = time.monotonic()
                page.goto(f"http://{broker.http_address}/#/{place}")
                page.locator(selector).first.wait_for()
                times[place].append((time.monotonic() - began) * 1000)
    return times


def with_many_topics(bench: Bench) -> Iterator[Measurement]:
    many, few = opening_times(bench, TOPICS), opening_times(bench, TOPICS // 100)
    for place in PAGES:
        name = f"ms until /#/{place} can be used, {TOPICS:,} topics"
        yield Measurement(name, many[place], f"{TOPICS // 100} topics", few[place])


@contextmanager
def searching(
    connection: http.client.HTTPConnection, cpu: int, rates: list[float]
) -> Iterator[None]:
    ended = threading.Event()

    def search() -> None:
        os.sched_setaffinity(0, {cpu})
        began, searched = time.monotonic(), 0
        start: object = "latest"
        while not ended.is_set():
            query = {"text": "absent", "from": start, "backward": True}
            step = post(connection, "/topics/searched/search", query)
            searched += step["start"]["0"] - step["next"]["0"]
            start = {"offsets": step["next"]} if step["remaining"] else "latest"
        rates.append(searched / (time.monotonic() - began))

    with ThreadPoolExecutor(1) as pool:
        searcher = pool.submit(search)
        try:
            yield
        finally:
            ended.set()
        searcher.result()


def fill(connection: http.client.HTTPConnection) -> None:
    records = [{"value": "x" * 1000}] * 2000
    for _ in range(SEARCHED_RECORDS // len(records)):
        post(connection, "/topics/searched/produce", {"records": records})


def against_no_search(bench: Bench) -> Iterator[Measurement]:
    p99s: dict[bool, list[float]] = {True: [], False: []}
    rates: list[float] = []
    for is_searched in [*p99s] * bench.options.repeats:
        with bench.ringmill(*bench.one_core()) as broker:
            broker.start()
            with closing(http.client.HTTPConnection(broker.http_address, timeout=30)) as connection:
                fill(connection)
                bench.settle()
                with (
                    searching(connection, bench.options.load_cpu, rates)
                    if is_searched
                    else nullcontext()
                ):
                    result = bench.loadgen(
                        broker, LATENCY, "--duration", f"{bench.options.duration}s"
                    )
        p99s[is_searched].append(result["produce_latency_us"]["p99"])
    yield Measurement("latency, p99 µs, during a search", p99s[True], "no search", p99s[False])
    yield Measurement("records of 1 kB searched each second", rates)
