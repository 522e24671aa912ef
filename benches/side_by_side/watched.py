"""Whether Prometheus and an open console show in the latency of writes."""

import http.client
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext

from harness.process import Failure
from harness.ringmill import Ringmill
from side_by_side.bench import Bench
from side_by_side.report import Figure
from side_by_side.workloads import LATENCY, MANY_PARTITIONS

# A scrape, and what the console's overview asks for. A browser would take the load's CPU.
PATHS = ("/metrics", "/nodes", "/nodes/1")
PERIOD_S = 1


@contextmanager
def watching(broker: Ringmill, cpu: int) -> Iterator[None]:
    ended = threading.Event()

    def watch() -> None:
        os.sched_setaffinity(0, {cpu})
        with closing(http.client.HTTPConnection(broker.http_address, timeout=30)) as connection:
            while not ended.wait(PERIOD_S):
                for path in PATHS:
                    connection.request("GET", path)
                    reply = connection.getresponse()
                    if not reply.read() or reply.status != 200:
                        raise Failure(f"{path} answered {reply.status}")

    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(watch)
        try:
            yield
        finally:
            ended.set()
        watcher.result()


def against_unwatched(bench: Bench) -> Iterator[Figure]:
    duration = ("--duration", f"{bench.options.duration}s")
    for workload in (LATENCY, MANY_PARTITIONS):
        p99s: dict[bool, list[float]] = {True: [], False: []}
        for is_watched in [*p99s] * bench.options.repeats:
            with bench.ringmill(*bench.one_core()) as broker:
                broker.start()
                bench.settle()
                with watching(broker, bench.options.load_cpu) if is_watched else nullcontext():
                    result = bench.loadgen(broker, workload, *duration)
            p99s[is_watched].append(result["produce_latency_us"]["p99"])
        name = f"{workload.name}, p99 µs, scraped each second with the console open"
        yield Figure(name, p99s[True], "unwatched", p99s[False])
