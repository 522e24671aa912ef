"""The command line."""

import argparse
import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.cli import BINARY_FLAGS, add_flags, count, path, require_executables
from harness.paths import TARGET

# The scenarios that start with three nodes and add others.
GROWING = ("chores", "fill")
DESCRIPTION = """Runs three ringmill nodes, each in a network namespace, and harms them while
loadgen writes and checks records. Build first with `cargo build --release`. Each scenario has a
new cluster. The status is 1 if a check fails."""


@dataclass(frozen=True)
class Options:
    scenarios: list[str]
    ringmill: Path
    earlier: Path | None
    loadgen: Path
    dir: Path
    faults: int
    seed: int
    only: list[str]
    kills: int
    rate: int
    transactions: bool
    share_groups: bool
    transaction_timeout: int
    set: list[str]
    timed: bool
    keep_data: bool
    no_namespaces: bool
    kafka: bool


def parse(scenarios: Sequence[str], faults: Sequence[str]) -> Options:
    parser = argparse.ArgumentParser("tests/faults/run", description=DESCRIPTION)
    add = parser.add_argument
    add("scenarios", nargs="*", metavar="SCENARIO", help=f"{', '.join(scenarios)} (default: all)")
    add_flags(
        parser,
        *BINARY_FLAGS,
        ("--dir", path, "DIR", TARGET / "faults", "for data, and for each scenario's last logs"),
        ("--faults", count, "N", 100, "how many `random` makes"),
        ("--kills", count, "N", 6, "how many `failover` makes"),
        ("--rate", count, "N", 2000, "records of 200 bytes a second"),
        ("--transaction-timeout", count, "SECONDS", 60, "a low one has --transactions time out"),
    )
    add("--seed", type=int, default=random.randrange(10**6), help="of the faults (default: any)")
    text = f"keep `random` to these, out of {', '.join(faults)}; may be repeated"
    add("--only", action="append", default=[], choices=faults, metavar="FAULT", help=text)
    text = "an earlier release of the broker, which `upgrade` starts with"
    add("--from", dest="earlier", type=path, metavar="FILE", help=text)
    text = "a setting of every node; may be repeated"
    add("--set", action="append", default=[], metavar="KEY=VALUE", help=text)
    for flag, meaning in (
        ("--transactions", "have `random` and `upgrade` use transactions, and abort a fifth"),
        ("--share-groups", "consume in a share group that keeps each key's order"),
        ("--timed", "also fail if a target that depends on timing is missed"),
        ("--keep-data", "leave the nodes' data in --dir"),
        ("--no-namespaces", "run on loopback, without the network faults"),
        ("--kafka", "run Apache Kafka instead, which checks these tests"),
    ):
        add(flag, action="store_true", help=meaning)
    arguments = parser.parse_intermixed_args()
    possible = [name for name in scenarios if name != "upgrade" or arguments.earlier]
    possible = [name for name in possible if not (arguments.kafka and name in GROWING)]
    arguments.scenarios = list(dict.fromkeys(arguments.scenarios or possible))
    options = Options(**vars(arguments))

    if unknown := [name for name in options.scenarios if name not in scenarios]:
        parser.error(f"no scenario is called {unknown[0]!r}; choose from {', '.join(scenarios)}")
    if ("upgrade" in options.scenarios) != bool(options.earlier and not options.kafka):
        parser.error("the scenario `upgrade` and --from go together, and not with --kafka")
    if options.kafka and set(GROWING) & set(options.scenarios):
        parser.error(f"{' and '.join(GROWING)} need a balancer, which Kafka does not have")
    if options.transactions and not {"random", "upgrade"} & set(options.scenarios):
        parser.error("--transactions applies only to the scenarios `random` and `upgrade`")
    if (
        options.transaction_timeout != parser.get_default("transaction_timeout")
        and not options.transactions
    ):
        parser.error("--transaction-timeout needs --transactions")
    if options.share_groups and (options.transactions or options.kafka or options.earlier):
        parser.error("--share-groups goes with none of --transactions, --kafka and --from")
    if malformed := [setting for setting in options.set if "=" not in setting]:
        parser.error(f"--set takes KEY=VALUE, not {malformed[0]!r}")
    require_executables(parser, (options.loadgen, *([] if options.kafka else [options.ringmill])))
    return options
