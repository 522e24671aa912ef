"""What is done to the cluster, and what must come of it."""

import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from random import Random

from faults import harms
from faults.harms import Blow
from faults.trial import TOPIC, Trial, note
from harness.cluster import NODE_IDS, PATIENCE_S, is_led
from harness.loadgen import PAUSE_FLOOR_S, STEADY, longest_pause_s
from harness.metadata import View
from harness.process import Failure, Server, wait_for
from harness.ringmill import Ringmill

FAILOVER_S_MAX = 3
ROLLING_PAUSE_S_MAX = 1
# A producer waits for its slowest partition. With small topics, others write on through a fault.
SCATTERED = ("--topics", 4, "--partitions", 2, "--producers", 2, "--linger", "20ms")
# Keys spread each transaction's batches over its topic's partitions.
TRANSACTIONAL = ("--transaction-records", 25, "--abort-share", 0.2, "--keys", "uniform")
# Below and above the 2 s after which a silent node is fenced.
BRIEF_S, LONG_S = (0.2, 1.5), (2.5, 3.5)
STARVED_S = 5


def leaders(view: View) -> list[int]:
    """Of each of the load's partitions."""
    partitions = sorted(view.partitions.items())
    return [it.leader for (topic, _), it in partitions if topic.startswith(TOPIC)]


def seconds(pause: float) -> str:
    return f"{'at most ' if pause <= PAUSE_FLOOR_S else ''}{pause:.2f} s"


def shuffled_rounds(names: list[str], rng: Random) -> Iterator[str]:
    """So that a short run has every kind."""
    while True:
        yield from rng.sample(names, len(names))


def random(trial: Trial) -> None:
    options, cluster, rng = trial.options, trial.cluster, Random(trial.options.seed)
    kinds = harms.available(trial.network)
    if lacking := set(options.only) - set(kinds):
        raise Failure(f"{', '.join(sorted(lacking))} needs network namespaces")
    note(f"{options.faults} faults from --seed {options.seed}")
    transactional = (*TRANSACTIONAL, "--transaction-timeout", f"{options.transaction_timeout}s")
    trial.begin(options.faults, (*SCATTERED, *(transactional if options.transactions else ())))
    names = list(islice(shuffled_rounds(options.only or list(kinds), rng), options.faults))
    for number, name in enumerate(names, 1):
        # Followers may still be catching up from the last fault.
        view = cluster.wait_until("every partition to have a leader", is_led)
        trial.rest(rng.uniform(0.2, 1))
        anyone, leader = rng.choice(NODE_IDS), rng.choice(leaders(view))
        controller = view.controller if view.controller in NODE_IDS else anyone
        victim = rng.choice([anyone, leader, controller])
        others = tuple(rng.sample([node for node in NODE_IDS if node != victim], 2))
        is_brief = rng.random() < (0.75 if name.startswith("kill") else 0.25)
        blow = Blow(cluster, victim, others, rng.uniform(*(BRIEF_S if is_brief else LONG_S)))
        note(
            f"{number}: {name} node {victim}, {blow.seconds:.1f} s; peer {others[0]}, "
            f"controller {view.controller}, leaders {leaders(view)}"
        )
        kinds[name](blow)
    result = trial.end()
    note(", ".join(f"{count} {name}" for name, count in sorted(Counter(names).items())))
    note(f"the longest pause was {result['longest_pause_ms'] / 1000:.2f} s")


def failover(trial: Trial) -> None:
    trial.begin(trial.options.kills, STEADY)
    outages = []
    for number in range(trial.options.kills):
        view = trial.cluster.wait_until_at_rest()
        trial.rest(1)
        # Every other time, the controller.
        fitting = [it for it in leaders(view) if (it == view.controller) == (number % 2 == 1)]
        victim = (fitting or leaders(view))[0]
        who = f"node {victim}{', the controller' * (victim == view.controller)}"
        note(f"kill {who}")
        outages.append((who, trial.cluster.fail_over(victim)))
    result = trial.end()
    for who, outage in outages:
        pause = longest_pause_s(result, *outage)
        figure = f"kill -9 of {who}: a pause of {seconds(pause)}, target {FAILOVER_S_MAX} s"
        trial.target(figure, pause <= FAILOVER_S_MAX)


def rolling(trial: Trial) -> None:
    trial.begin(len(NODE_IDS), STEADY)
    began = time.time()
    for number, node in trial.cluster.nodes.items():
        note(f"restart node {number}")
        node.stop()
        trial.cluster.start(number)
        if isinstance(node, Ringmill):
            wait_for(f"node {number} to be replicated", node.is_replicated, PATIENCE_S)
        else:
            trial.cluster.wait_until_in_sync()
    trial.cluster.wait_until_at_rest()
    pause = longest_pause_s(trial.end(), began, time.time())
    figure = f"the longest pause was {seconds(pause)}, target {ROLLING_PAUSE_S_MAX} s"
    trial.target(figure, pause <= ROLLING_PAUSE_S_MAX)


def upgrade(trial: Trial) -> None:
    """At each mix of releases, each node is also killed once, so that each controls and leads."""
    cluster, options = trial.cluster, trial.options
    nodes = {at: it for at, it in cluster.nodes.items() if isinstance(it, Ringmill)}
    for node in nodes.values():
        node.binary = options.earlier or node.binary
    trial.begin(len(nodes) ** 2, (*SCATTERED, *(TRANSACTIONAL if options.transactions else ())))
    first = {it.metadata_version() for it in nodes.values()}
    for number, node in nodes.items():
        versions = {it.metadata_version() for it in nodes.values()}
        trial.check(f"metadata version {versions} while an old node is left", versions == first)
        note(f"upgrade node {number}")
        node.stop()
        node.binary = options.ringmill
        cluster.start(number)
        wait_for(f"node {number} to be replicated", node.is_replicated, PATIENCE_S)
        for victim in nodes:
            note(f"kill node {victim}")
            cluster.fail_over(victim)
            cluster.wait_until_at_rest()
    trial.end()
    versions = {it.metadata_version() for it in nodes.values()}
    trial.check(f"metadata version {versions} at the end", min(versions) > max(first))


def stutter(node: Server, stopped_s: float, running_s: float, times: int) -> None:
    for _ in range(times):
        node.signal(signal.SIGSTOP)
        time.sleep(stopped_s)
        node.signal(signal.SIGCONT)
        time.sleep(running_s)


def calm(trial: Trial) -> None:
    # A busy loop would starve the other nodes too, since they share the machine's CPUs.
    upsets = {
        "frozen for 0.5 s": (0.5, 0, 1),
        "frozen for 1 s": (1, 0, 1),
        f"running a tenth of the time for {STARVED_S} s": (0.225, 0.025, 4 * STARVED_S),
    }
    trial.begin(len(upsets) * len(NODE_IDS), STEADY)
    before = trial.cluster.wait_until_at_rest()
    total = 0
    for upset, pattern in upsets.items():
        for number, node in trial.cluster.nodes.items():
            stutter(node, *pattern)
            trial.rest(1.5)
            after = trial.cluster.wait_until_at_rest()
            changes = sum(
                after.partitions[at].epoch - it.epoch for at, it in before.partitions.items()
            )
            note(
                f"node {number} {upset}: {changes} leader epoch changes, "
                f"controller {before.controller} then {after.controller}"
            )
            before, total = after, total + changes
    trial.end()
    figure = f"{total} leader epoch changes over {len(before.partitions)} partitions, target 0"
    trial.target(figure, total == 0)


ALL: dict[str, Callable[[Trial], None]] = {
    scenario.__name__: scenario for scenario in (random, failover, rolling, upgrade, calm)
}
