"""Runs the chosen sections. The status is 1 if one could not run; a missed target is no error."""

import json
import signal
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from confluent_kafka import KafkaException

from harness.process import Failure
from side_by_side import footprint, groups, machine, options, throughput
from side_by_side.bench import Bench, note
from side_by_side.report import Figure, table
from side_by_side.workloads import MANY_PARTITIONS, SMALL_BATCHES

SECTIONS: dict[str, Callable[[Bench], Iterator[Figure]]] = {
    "bulk": throughput.bulk,
    "small-batches": partial(throughput.against_kafka, SMALL_BATCHES),
    "many-partitions": partial(throughput.against_kafka, MANY_PARTITIONS),
    "ready": footprint.ready,
    "recovery": footprint.recovery,
    "idle": footprint.idle,
    "memory": footprint.memory,
    "first-record": groups.first_record,
    "group-spread": groups.spread,
    "commits": groups.commit_rate,
    "idle-consumer": groups.idle_consumer,
}

CONDITIONS = """\
ringmill syncs before it acknowledges; Kafka does not sync. For rates, each broker has one core,
which is not Kafka's usual home, and loadgen has another."""


def main() -> int:
    chosen = options.parse(list(SECTIONS))
    # Unwinding is what stops the brokers and deletes their data.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for directory in (chosen.dir, chosen.json.parent):
        directory.mkdir(parents=True, exist_ok=True)
    figures: list[Figure] = []
    failures: dict[str, str] = {}
    with TemporaryDirectory(dir=chosen.dir) as scratch:
        bench = Bench(chosen, Path(scratch))
        for name in chosen.sections:
            note(name)
            try:
                figures.extend(SECTIONS[name](bench))
            except (Failure, KafkaException) as failure:
                note(f"error: {name}: {failure}")
                failures[name] = str(failure)

    print(f"\n{table(figures)}\n\n{machine.describe()}.\n{CONDITIONS}")
    for warning in sorted(bench.warnings):
        print(f"Warning: {warning}.")
    if failures:
        print(f"Failed: {', '.join(failures)}.")
    results = {
        "machine": machine.describe(),
        "options": asdict(chosen),
        "figures": [figure.as_json() for figure in figures],
        "warnings": sorted(bench.warnings),
        "failures": failures,
    }
    chosen.json.write_text(json.dumps(results, indent=2, default=str) + "\n")
    note(f"Saved {chosen.json}")
    return 1 if failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        sys.exit(f"error: {error}")
