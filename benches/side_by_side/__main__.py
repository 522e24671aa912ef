"""Runs the chosen sections. The status is 1 if one could not run; a missed target is no error."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from confluent_kafka import KafkaException

from harness.cli import run_main
from harness.errors import Failure
from side_by_side import (
    chart,
    cluster,
    comparison,
    console,
    cross_check,
    drivers,
    footprint,
    groups,
    growth,
    large_metadata,
    load_file,
    machine,
    many_clients,
    monitoring,
    options,
    overload,
    quick,
    shard_costs,
    shards,
    share_groups,
    soak,
    tiering,
    tls,
    workloads,
)
from side_by_side.bench import Bench, note
from side_by_side.report import Measurement, pairings_table, table

WORKLOADS = {workload.name: workload for workload in workloads.ALL}
SECTIONS: dict[str, Callable[[Bench], Iterator[Measurement]]] = {
    **{name: partial(comparison.compare, workload) for name, workload in WORKLOADS.items()},
    "cross-check": cross_check.against_java,
    "load-file": load_file.against_kcat,
    "watched": monitoring.against_unmonitored,
    "console": console.with_many_topics,
    "search": console.against_no_search,
    "tiering": tiering.measure,
    "footprint": footprint.against_kafka,
    "recovery": footprint.recovery,
    "memory": footprint.memory,
    "balance": shards.balance,
    "shard-costs": shard_costs.against_one_shard,
    "scaling": shards.scaling,
    "many-shards": shards.many,
    "siege": overload.under_overload,
    "growth": growth.tenfold,
    "first-writes": growth.first_writes,
    "transactional-ids": many_clients.with_transactional_ids,
    "producers": many_clients.with_producers,
    "offsets": many_clients.with_offsets,
    "compaction": many_clients.with_keys,
    "lagging": many_clients.with_lagging_consumers,
    "topics": large_metadata.with_topics,
    "acls": large_metadata.with_acls,
    "churn": large_metadata.with_churn,
    "create-failover": large_metadata.failover_while_creating,
    "large-cluster": large_metadata.large_cluster,
    "tls": tls.against_kafka,
    "epoll": drivers.compare,
    "first-record": groups.first_record,
    "group-spread": groups.spread,
    "commits": groups.commit_rate,
    "idle-consumer": groups.idle_consumer,
    "share-groups": share_groups.against_kafka,
    "delays": share_groups.with_delays,
    "cluster": cluster.against_kafka,
    "cluster-idle": cluster.idle,
    "soak": soak.with_retention,
    options.QUICK: quick.against_commit,
}

CONDITIONS = """\
Unless a column says otherwise, ringmill syncs before it acknowledges and Kafka does not. For rates,
each broker has one core, which is not Kafka's usual home, and loadgen has another."""


def show(measurements: list[Measurement], chart_file: Path) -> None:
    if paired := [measurement for measurement in measurements if measurement.side]:
        print(f"\n{pairings_table(paired)}")
        leads = {f"{workload.name}, {workload.metrics[0]}" for workload in workloads.ALL}
        defaults = [it for it in paired if (it.side, it.baseline) == comparison.PAIRINGS[0]]
        chart_file.write_text(chart.render([it for it in defaults if it.name in leads]))
    if others := [measurement for measurement in measurements if not measurement.side]:
        print(f"\n{table(others)}")
    print(f"\n{machine.describe()}.")
    with_kafka = [measurement for measurement in measurements if "Kafka" in measurement.baseline]
    of_cluster = {measurement.name.startswith("cluster") for measurement in with_kafka}
    for is_of_cluster in sorted(of_cluster):
        print(cluster.CONDITIONS if is_of_cluster else CONDITIONS)


def main() -> int:
    chosen = options.parse(list(SECTIONS))
    for directory in (chosen.dir, chosen.json.parent):
        directory.mkdir(parents=True, exist_ok=True)
    measurements: list[Measurement] = []
    failures: dict[str, str] = {}
    with TemporaryDirectory(dir=chosen.dir) as scratch, ExitStack() as cleanup:
        bench = Bench(chosen, Path(scratch))
        cleanup.callback(bench.release_shared)
        for name in chosen.sections:
            note(name)
            if name not in WORKLOADS:
                bench.release_shared()
            try:
                measurements.extend(SECTIONS[name](bench))
            except (Failure, KafkaException) as failure:
                note(f"error: {name}: {failure}")
                failures[name] = str(failure)
                bench.release_shared()

    show(measurements, chosen.json.with_suffix(".svg"))
    for warning in sorted(bench.warnings):
        print(f"Warning: {warning}.")
    if failures:
        print(f"Failed: {', '.join(failures)}.")
    results = {
        "machine": machine.describe(),
        "options": asdict(chosen),
        "figures": [measurement.as_json() for measurement in measurements],
        "warnings": sorted(bench.warnings),
        "failures": failures,
    }
    chosen.json.write_text(json.dumps(results, indent=2, default=str) + "\n")
    note(f"Saved {chosen.json}")
    return 1 if failures else 0


if __name__ == "__main__":
    run_main(main)
