"""Memory under 5,000 connections, some of them stalled, deaf or sending bombs."""

import json
import resource
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import zstandard
from kafka.record.util import calc_crc32c

from harness.process import Failure
from side_by_side import machine
from side_by_side.bench import Bench
from side_by_side.footprint import MIB, unchecked
from side_by_side.report import Figure
from side_by_side.workloads import BULK, LATENCY

CONNECTIONS, STALLED, DEAF, BOMBERS = 5000, 200, 200, 4
STALLED_BYTES = 8 * MIB
BOMB_GIB = 4
# Of `bulk`.
PARTITIONS = 8
TOPIC = struct.pack(">h", len(BULK.name)) + BULK.name.encode()


def request(key: int, version: int, body: bytes) -> bytes:
    return struct.pack(">ihhih", len(body) + 10, key, version, 0, -1) + body


def bomb() -> bytes:
    packer = zstandard.ZstdCompressor(level=1).compressobj()
    records = b"".join(packer.compress(bytes(64 * MIB)) for _ in range(16 * BOMB_GIB))
    checked = struct.pack(">hiqqqhii", 4, 0, 0, 0, -1, -1, -1, 1) + records + packer.flush()
    batch = struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, calc_crc32c(checked)) + checked
    head = struct.pack(">hhii", -1, 1, 30_000, 1) + TOPIC + struct.pack(">iii", 1, 0, len(batch))
    return request(0, 7, head + batch)


def fetch(partition: int, offset: int) -> bytes:
    head = struct.pack(">iiiibi", -1, 0, 1, 50 * MIB, 0, 1) + TOPIC
    return request(1, 4, head + struct.pack(">iiqi", 1, partition, offset, 4 * MIB))


def unmapped_bytes() -> int:
    """Of the whole machine: pages that no process maps any more, and that sockets still hold."""
    lines = (line.split() for line in Path("/proc/meminfo").read_text().splitlines())
    kib = {name.rstrip(":"): int(value) for name, value, *_ in lines}
    return (kib["Active(anon)"] + kib["Inactive(anon)"] - kib["AnonPages"] - kib["Shmem"]) * 1024


def allow_many_files() -> None:
    _, files_max = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files_max, files_max))


def besieged(bench: Bench) -> Iterator[Figure]:
    allow_many_files()
    budget, explosive = bench.options.memory_mib, bomb()
    with bench.ringmill("--memory", f"{budget}MiB") as broker, ExitStack() as held:
        broker.start()
        written = bench.loadgen(broker, BULK, *unchecked(BULK, 2))["acked"] // PARTITIONS
        bench.settle()
        baseline, (host, port) = unmapped_bytes(), broker.address.split(":")

        def connect(sent: bytes) -> socket.socket:
            connection = held.enter_context(socket.create_connection((host, int(port))))
            connection.setblocking(False)
            connection.send(sent)
            return connection

        for _ in range(CONNECTIONS - STALLED - DEAF - BOMBERS):
            connect(request(18, 0, b""))
        for at in range(DEAF):
            connect(b"".join(fetch(at % PARTITIONS, written * at // DEAF) for _ in range(8)))
        unsent = {
            connect(struct.pack(">i", STALLED_BYTES)): STALLED_BYTES // 2 for _ in range(STALLED)
        }
        bombers = [connect(b"") for _ in range(BOMBERS)]
        owed = dict.fromkeys(bombers, b"")

        peak, flags = 0, ("--warmup", 0, "--duration", f"{bench.options.duration}s")
        result = bench.options.json.parent / "siege"
        with bench.loading(broker, LATENCY, *flags, "--out", result) as healthy:
            while healthy.poll() is None:
                for connection in bombers:
                    owed[connection] = owed[connection] or explosive
                    with suppress(BlockingIOError):
                        owed[connection] = owed[connection][connection.send(owed[connection]) :]
                for connection in (it for it, count in unsent.items() if count):
                    with suppress(BlockingIOError):
                        unsent[connection] -= connection.send(bytes(min(unsent[connection], MIB)))
                spliced = max(0, unmapped_bytes() - baseline)
                peak = max(peak, machine.resident_bytes(broker.pid) + spliced)
                time.sleep(0.05)
        if healthy.returncode:
            raise Failure(f"the healthy client ended with status {healthy.returncode}")
        still_open = sum(broker.metric("ringmill_connections"))
        peak = max(peak, machine.peak_resident_bytes(broker.pid))
    name = "under siege, peak resident and spliced MiB"
    yield Figure(name, [peak / MIB], "--memory", [budget], at_most=1.1)
    yield Figure("under siege, connections still open", [still_open], at_least=CONNECTIONS)
    p99 = json.loads((result / "result.json").read_text())["produce_latency_us"]["p99"]
    yield Figure("under siege, a healthy client's p99 µs", [p99])
