"""One broker under `retention` for a long time: does its tail, memory or file count drift?"""

from collections.abc import Iterator

from harness.errors import Failure
from side_by_side import comparison, machine
from side_by_side.bench import Bench, note
from side_by_side.report import Measurement
from side_by_side.workloads import RETENTION, SYNCED

ROUND_S = 60
# How much the last third of the rounds may exceed the first. A tail is the noisiest.
DRIFT_MAX = {"p99.9 µs": 1.5, "resident MB": 1.1, "open files": 1.1}


def with_retention(bench: Bench) -> Iterator[Measurement]:
    rounds: list[dict[str, float]] = []
    topic = ("--topic", RETENTION.name, "--keep-topic")
    bench.settle()
    with comparison.running_ringmill(bench, SYNCED) as broker:
        load = (*topic, "--warmup", 0, "--duration", f"{ROUND_S}s", "--broker-pid", broker.pid)
        deleted = 0.0
        for minute in range(1, bench.options.soak_minutes + 1):
            result = bench.loadgen(broker, RETENTION, *load)
            before, deleted = deleted, sum(broker.metric("ringmill_segments_deleted_total"))
            if deleted == before:
                raise Failure(f"retention deleted nothing in minute {minute}")
            readings = (
                result["produce_latency_us"]["p99.9"],
                result["broker"]["resident_mb"],
                machine.open_files(broker.pid),
            )
            rounds.append(dict(zip(DRIFT_MAX, readings, strict=True)))
            note(f"  minute {minute}: {rounds[-1]}, {deleted:.0f} segments deleted")
    third = max(1, len(rounds) // 3)
    for name, drift_max in DRIFT_MAX.items():
        samples = [readings[name] for readings in rounds]
        title = f"soak, {name} in the last {third} minutes"
        yield Measurement(title, samples[-third:], "the first:", samples[:third], at_most=drift_max)
