"""Whether Prometheus and an open console show in the latency of writes."""

import http.client
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext

from harness.brokers.ringmill import Ringmill
from harness.errors import Failure
from side_by_side.bench import Bench
from side_by_side.report import Measurement
from side_by_side.workloads import LATENCY, MANY_PARTITIONS

# A scrape, and what the console's overview asks for. A browser would take the load's CPU.
PATHS = ("/metrics", "/session", "/nodes", "/nodes/1", "/moves")
PERIOD_S = 1


@contextmanager
def scraping(broker: Ringmill, cpu: int) -> Iterator[None]:
    ended = threading.Event()

    def scrape() -> None:
        os.sched_setaffinity(0, {cpu})
        with closing(http.client.HTTPConnection(broker.http_address, timeout=30)) as connection:
            while not ended.wait(PERIOD_S):
                for path in PATHS:
                    connection.request("GET", path)
                    reply = connection.getresponse()
                    if not reply.read() or reply.status != 200:
                        raise Failure(f"{path} answered {reply.status}")

    with ThreadPoolExecutor(1) as pool:
        scraper = pool.submit(scrape)
        try:
            yield
        finally:
            ended.set()
        scraper.result()


def against_unmonitored(bench: Bench) -> Iterator[Measurement]:
    duration = ("--duration", f"{bench.options.duration}s")
    for workload in (LATENCY, MANY_PARTITIONS):
        p99s: dict[bool, list[float]] = {True: [], False: []}
        for is_monitored in [*p99s] * bench.options.repeats:
            with bench.ringmill(*bench.one_core()) as broker:
                broker.start()
                bench.settle()
                with scraping(broker, bench.options.load_cpu) if is_monitored else nullcontext():
                    result = bench.loadgen(broker, workload, *duration)
            p99s[is_monitored].append(result["produce_latency_us"]["p99"])
        name = f"{workload.name}, p99 µs, scraped each second with the console open"
        yield Measurement(name, p99s[True], "unwatched", p99s[False])
