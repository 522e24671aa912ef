"""`ringmill produce` beside kcat, each loading the same file into the same broker."""

import json
import random
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.errors import Failure
from harness.process.server import Server
from side_by_side.bench import GB, Bench
from side_by_side.report import Measurement

LINE_BYTES = 100
BLOCK_LINES = 10_000
TOPIC = "lines"
OURS = "ringmill produce"
# As it comes, and with the guarantees and batch size of ours.
KCATS: dict[str, Sequence[str]] = {
    "kcat": (),
    "kcat tuned": (
        *("-X", "enable.idempotence=true", "-X", "linger.ms=20"),
        *("-X", "batch.size=1000000", "-X", "queue.buffering.max.messages=1000000"),
    ),
}


def write_lines(file: Path, size_bytes: float) -> int:
    """Returns how many there are."""
    rng = random.Random(1)
    lines = (rng.randbytes(LINE_BYTES).hex()[: LINE_BYTES - 1] for _ in range(BLOCK_LINES))
    block = "".join(f"{line}\n" for line in lines).encode()
    blocks = max(1, round(size_bytes / len(block)))
    with file.open("wb") as out:
        out.writelines(block for _ in range(blocks))
    return blocks * BLOCK_LINES


def seconds_to_load(bench: Bench, broker: Server, tool: str, file: Path, lines: int) -> float:
    def ringmill(*words: object) -> list[object]:
        return [bench.options.ringmill, *words, "-b", broker.address]

    command = ringmill("produce", TOPIC, file)
    if tool in KCATS:
        command = ["kcat", "-b", broker.address, "-t", TOPIC, "-P", *KCATS[tool], "-l", file]
    bench.output_of("topic create", ringmill("topic", "create", TOPIC))
    bench.settle()
    started = time.perf_counter()
    bench.output_of(tool, ["taskset", "--cpu-list", bench.options.load_cpu, *command])
    seconds = time.perf_counter() - started
    described = bench.output_of("topic describe", ringmill("topic", "describe", TOPIC, "--json"))
    if (stored := json.loads(described)["partitions"][0]["high_watermark"]) != lines:
        raise Failure(f"{tool} stored {stored} of {lines} lines")
    return seconds


def against_kcat(bench: Bench) -> Iterator[Measurement]:
    rates: dict[str, list[float]] = {tool: [] for tool in (OURS, *KCATS)}
    with bench.directory() as directory:
        file = directory / "lines.txt"
        lines = write_lines(file, bench.options.file_gb * GB)
        for tool in [*rates] * bench.options.repeats:
            with bench.ringmill(*bench.one_core()) as broker:
                broker.start()
                seconds = seconds_to_load(bench, broker, tool, file, lines)
            rates[tool].append(lines * LINE_BYTES / 1e6 / seconds)
    name = f"{OURS}, {bench.options.file_gb:g} GB of {LINE_BYTES}-byte lines, MB/s"
    for tool in KCATS:
        yield Measurement(name, rates[OURS], tool, rates[tool], at_least=1)
