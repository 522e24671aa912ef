"""Scenarios in which the cluster grows and shrinks. They have five nodes, on loopback."""

import json
import shlex
import subprocess
import time
from collections import Counter
from statistics import median
from typing import Any

from faults.scenario_run import TOPIC, ScenarioRun, note
from harness.brokers.addresses import NODE_IDS
from harness.brokers.cluster import CLUSTER_TIMEOUT_S
from harness.errors import Failure
from harness.process.command import map_str
from harness.process.loadgen import read_result, record_errors
from harness.protocol.metadata import fetch_metadata, is_balanced
from harness.wait import wait_for

PARTITIONS = 20
LOAD = ("--partitions", PARTITIONS, "--producers", 2, "--keys", "uniform", "--linger", "5ms")
FILL_P99_RATIO_MAX = 1.5
FILL_ROUNDS, FILL_S, FILL_WARMUP_S = 5, 8, 4
HISTORY = ("--record-size", "64KiB", "--rate", 1600, "--duration", "20s")
COMMAND_S_MAX = 600


def command(run: ScenarioRun, *words: object) -> list[str]:
    return map_str([run.options.ringmill, *words, "-b", run.cluster.address, "--json"])


def finish(words: list[str]) -> str:
    ended = subprocess.run(words, capture_output=True, text=True, timeout=COMMAND_S_MAX)
    if ended.returncode != 0:
        raise Failure(f"{shlex.join(words)} failed: {ended.stderr}")
    return ended.stdout


def wait_until_even(run: ScenarioRun, nodes: set[int]) -> None:
    """Until only these nodes have replicas, each about as many of the load's."""
    began = time.monotonic()

    def even() -> Counter[int] | None:
        run.sleep(0)
        metadata = fetch_metadata(run.cluster.nodes[min(nodes)].address)
        partitions = metadata.partitions.items() if metadata else []
        held = Counter(at for (topic, _), it in partitions if topic == TOPIC for at in it.replicas)
        is_still = all(is_balanced(it) and len(it.isr & nodes) == 3 for _, it in partitions)
        is_even = set(held) == nodes and max(held.values()) - min(held.values()) <= 2
        return held if is_still and is_even and held.total() == 3 * PARTITIONS else None

    held = wait_for(f"nodes {nodes} to be even", even, CLUSTER_TIMEOUT_S, interval=0.2)
    note(f"after {time.monotonic() - began:.0f} s, replicas by node: {dict(sorted(held.items()))}")


def chores(run: ScenarioRun) -> None:
    run.begin(8, LOAD)
    note("start nodes 4 and 5")
    run.start(4, 5)
    wait_until_even(run, {1, 2, 3, 4, 5})
    note("kill node 2 for good")
    run.lose(2)
    wait_until_even(run, {1, 3, 4, 5})
    note("drain node 1")
    finish(command(run, "cluster", "drain", 1))
    wait_until_even(run, {3, 4, 5})
    result = run.end()
    note(f"the longest pause was {result['longest_pause_ms'] / 1000:.2f} s")


def load(run: ScenarioRun, name: str, *flags: object) -> dict[str, Any]:
    out = run.directory / "loadgen" / name
    usual = ("--replicas", 3, "--acks", "all", "--idempotence", "--keep-topic", "--out", out)
    finish(map_str([run.options.loadgen, "run", "-b", run.cluster.address, *usual, *flags]))
    result = read_result(out)
    if any(record_errors(result).values()):
        raise Failure(f"{name}: {record_errors(result)}")
    return result


def fill(run: ScenarioRun) -> None:
    """Compares producers' p99 in a cluster at rest with that while an empty node is filled."""
    run.cluster.start(*NODE_IDS)
    run.cluster.wait_until_in_sync()
    load(run, "history", "--topic", "history", "--partitions", 12, "--warmup", 0, *HISTORY)
    run.start(4)
    times = ("--warmup", f"{FILL_WARMUP_S}s", "--duration", f"{FILL_S}s")
    steady = ("--topic", TOPIC, "--rate", run.options.rate, "--record-size", 200, *LOAD, *times)
    resting, filling = [], []
    for _ in range(FILL_ROUNDS):
        finish(command(run, "cluster", "drain", 4))
        resting.append(load(run, "resting", *steady)["produce_latency_us"]["p99"])
        uncordon = shlex.join(command(run, "cluster", "uncordon", 4))
        result = load(run, "filling", *steady, "--before-load", uncordon)
        filling.append(result["produce_latency_us"]["p99"])
        status = json.loads(finish(command(run, "cluster", "status")))
        copied, left = status["nodes"][3]["used_bytes"], status["moving_left_bytes"]
        description = f"{copied >> 20} MiB copied and {left >> 20} MiB left when the load ended"
        run.check(description, copied > 0 and left > 0)
        note(f"p99 at rest {resting[-1]:.0f} µs, while filling {filling[-1]:.0f} µs")
    ratio = median(filling) / median(resting)
    description = f"the median p99 was {ratio:.2f} times as long, target {FILL_P99_RATIO_MAX}"
    run.target(description, ratio <= FILL_P99_RATIO_MAX)
