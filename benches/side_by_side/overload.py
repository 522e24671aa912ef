"""Memory under 5,000 connections, of which some stall, never read, or send compression bombs."""

import socket
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress

import zstandard

from harness.errors import Failure
from harness.net.sockets import connect
from harness.process.loadgen import read_result
from harness.protocol import raw
from harness.protocol.wire import API_VERSIONS, encode_request
from side_by_side import machine
from side_by_side.bench import Bench
from side_by_side.footprint import MIB, write_only_flags
from side_by_side.report import Measurement
from side_by_side.workloads import BULK, LATENCY

CONNECTIONS, STALLED, NOT_READING, BOMB_SENDERS = 5000, 200, 200, 4
STALLED_BYTES = 8 * MIB
BOMB_GIB = 4
# Of `bulk`.
PARTITIONS = 8
ZSTD = 4


def bomb() -> bytes:
    compressor = zstandard.ZstdCompressor(level=1).compressobj()
    records = b"".join(compressor.compress(bytes(64 * MIB)) for _ in range(16 * BOMB_GIB))
    return raw.produce(BULK.name, [0], raw.encode_batch(records + compressor.flush(), ZSTD))


def under_overload(bench: Bench) -> Iterator[Measurement]:
    machine.allow_many_files()
    budget, bomb_request = bench.options.memory_mib, bomb()
    with bench.ringmill("--memory", f"{budget}MiB") as broker, ExitStack() as held:
        broker.start()
        written = bench.loadgen(broker, BULK, *write_only_flags(BULK, 2))["acked"] // PARTITIONS
        bench.settle()
        baseline = machine.unmapped_bytes()

        def open_connection(sent: bytes) -> socket.socket:
            connection = held.enter_context(connect(broker.address))
            connection.setblocking(False)
            connection.send(sent)
            return connection

        for _ in range(CONNECTIONS - STALLED - NOT_READING - BOMB_SENDERS):
            open_connection(encode_request(API_VERSIONS, 0))
        for at in range(NOT_READING):
            offset = written * at // NOT_READING
            open_connection(8 * raw.fetch(BULK.name, at % PARTITIONS, offset, 4 * MIB))
        unsent = {
            open_connection(struct.pack(">i", STALLED_BYTES)): STALLED_BYTES // 2
            for _ in range(STALLED)
        }
        bomb_senders = [open_connection(b"") for _ in range(BOMB_SENDERS)]
        pending = dict.fromkeys(bomb_senders, b"")

        peak, flags = 0, ("--warmup", 0, "--duration", f"{bench.options.duration}s")
        result = bench.options.json.parent / "siege"
        with bench.loading(broker, LATENCY, *flags, "--out", result) as healthy:
            while healthy.poll() is None:
                for connection in bomb_senders:
                    pending[connection] = pending[connection] or bomb_request
                    with suppress(BlockingIOError):
                        pending[connection] = pending[connection][
                            connection.send(pending[connection]) :
                        ]
                for connection in (it for it, count in unsent.items() if count):
                    with suppress(BlockingIOError):
                        unsent[connection] -= connection.send(bytes(min(unsent[connection], MIB)))
                spliced = max(0, machine.unmapped_bytes() - baseline)
                peak = max(peak, machine.resident_bytes(broker.pid) + spliced)
                time.sleep(0.05)
        if healthy.returncode:
            raise Failure(f"the healthy client ended with status {healthy.returncode}")
        still_open = sum(broker.metric("ringmill_connections"))
        peak = max(peak, machine.peak_resident_bytes(broker.pid))
    name = "under siege, peak resident and spliced MiB"
    yield Measurement(name, [peak / MIB], "--memory", [budget], at_most=1.1)
    yield Measurement("under siege, connections still open", [still_open], at_least=CONNECTIONS)
    p99 = read_result(result)["produce_latency_us"]["p99"]
    yield Measurement("under siege, a healthy client's p99 µs", [p99])
