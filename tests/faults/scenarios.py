"""What is done to the cluster, and what must come of it."""

import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from random import Random

from faults import injection
from faults.balancer import chores, fill
from faults.injection import Fault
from faults.scenario_run import TOPIC, ScenarioRun, note
from harness.brokers.addresses import NODE_IDS
from harness.brokers.cluster import CLUSTER_TIMEOUT_S
from harness.brokers.ringmill import Ringmill
from harness.errors import Failure
from harness.process.loadgen import KEYED_LOAD, PAUSE_FLOOR_S, longest_pause_s
from harness.process.server import Server
from harness.protocol.metadata import ClusterMetadata, has_leader
from harness.wait import wait_for

FAILOVER_S_MAX = 3
ROLLING_PAUSE_S_MAX = 1
# A producer waits for its slowest partition. With small topics, others write on through a fault.
SMALL_TOPICS = ("--topics", 4, "--partitions", 2, "--producers", 2, "--linger", "20ms")
# Keys spread each transaction's batches over its topic's partitions.
TRANSACTIONAL = ("--transaction-records", 25, "--abort-share", 0.2, "--keys", "uniform")
# Below and above the 2 s after which a silent node is fenced.
BRIEF_S, LONG_S = (0.2, 1.5), (2.5, 3.5)
STARVED_S = 5


def leaders(metadata: ClusterMetadata) -> list[int]:
    """Of each of the load's partitions."""
    partitions = sorted(metadata.partitions.items())
    return [it.leader for (topic, _), it in partitions if topic.startswith(TOPIC)]


def seconds(pause: float) -> str:
    return f"{'at most ' if pause <= PAUSE_FLOOR_S else ''}{pause:.2f} s"


def shuffled_rounds(names: list[str], rng: Random) -> Iterator[str]:
    """So that a short run has every kind."""
    while True:
        yield from rng.sample(names, len(names))


def random(run: ScenarioRun) -> None:
    options, cluster, rng = run.options, run.cluster, Random(run.options.seed)
    kinds = injection.available(run.network)
    if lacking := set(options.only) - set(kinds):
        raise Failure(f"{', '.join(sorted(lacking))} needs network namespaces")
    note(f"{options.faults} faults from --seed {options.seed}")
    transactional = (*TRANSACTIONAL, "--transaction-timeout", f"{options.transaction_timeout}s")
    run.begin(options.faults, (*SMALL_TOPICS, *(transactional if options.transactions else ())))
    names = list(islice(shuffled_rounds(options.only or list(kinds), rng), options.faults))
    for number, name in enumerate(names, 1):
        # Followers may still be catching up from the last fault.
        metadata = cluster.wait_until("every partition to have a leader", has_leader)
        run.sleep(rng.uniform(0.2, 1))
        any_node, leader = rng.choice(NODE_IDS), rng.choice(leaders(metadata))
        controller = metadata.controller if metadata.controller in NODE_IDS else any_node
        victim = rng.choice([any_node, leader, controller])
        others = tuple(rng.sample([node for node in NODE_IDS if node != victim], 2))
        is_brief = rng.random() < (0.75 if name.startswith("kill") else 0.25)
        fault = Fault(cluster, victim, others, rng.uniform(*(BRIEF_S if is_brief else LONG_S)))
        note(
            f"{number}: {name} node {victim}, {fault.seconds:.1f} s; peer {others[0]}, "
            f"controller {metadata.controller}, leaders {leaders(metadata)}"
        )
        kinds[name](fault)
    result = run.end()
    note(", ".join(f"{count} {name}" for name, count in sorted(Counter(names).items())))
    note(f"the longest pause was {result['longest_pause_ms'] / 1000:.2f} s")


def failover(run: ScenarioRun) -> None:
    run.begin(run.options.kills, KEYED_LOAD)
    outages = []
    for number in range(run.options.kills):
        metadata = run.cluster.wait_until_balanced()
        run.sleep(1)
        # Every other time, the controller.
        candidates = [
            it for it in leaders(metadata) if (it == metadata.controller) == (number % 2 == 1)
        ]
        victim = (candidates or leaders(metadata))[0]
        who = f"node {victim}{', the controller' * (victim == metadata.controller)}"
        note(f"kill {who}")
        outages.append((who, run.cluster.fail_over(victim)))
    result = run.end()
    for who, outage in outages:
        pause = longest_pause_s(result, *outage)
        description = f"kill -9 of {who}: a pause of {seconds(pause)}, target {FAILOVER_S_MAX} s"
        run.target(description, pause <= FAILOVER_S_MAX)


def rolling(run: ScenarioRun) -> None:
    run.begin(len(NODE_IDS), KEYED_LOAD)
    began = time.time()
    for number, node in run.cluster.nodes.items():
        note(f"restart node {number}")
        node.stop()
        run.cluster.start(number)
        if isinstance(node, Ringmill):
            wait_for(f"node {number} to be replicated", node.is_replicated, CLUSTER_TIMEOUT_S)
        else:
            run.cluster.wait_until_in_sync()
    run.cluster.wait_until_balanced()
    pause = longest_pause_s(run.end(), began, time.time())
    description = f"the longest pause was {seconds(pause)}, target {ROLLING_PAUSE_S_MAX} s"
    run.target(description, pause <= ROLLING_PAUSE_S_MAX)


def upgrade(run: ScenarioRun) -> None:
    """At each mix of releases, each node is also killed once, so that each controls and leads."""
    cluster, options = run.cluster, run.options
    nodes = {at: it for at, it in cluster.nodes.items() if isinstance(it, Ringmill)}
    for node in nodes.values():
        node.binary = options.earlier or node.binary
    run.begin(len(nodes) ** 2, (*SMALL_TOPICS, *(TRANSACTIONAL if options.transactions else ())))
    first = {it.metadata_version() for it in nodes.values()}
    for number, node in nodes.items():
        versions = {it.metadata_version() for it in nodes.values()}
        run.check(f"metadata version {versions} while an old node is left", versions == first)
        note(f"upgrade node {number}")
        node.stop()
        node.binary = options.ringmill
        cluster.start(number)
        wait_for(f"node {number} to be replicated", node.is_replicated, CLUSTER_TIMEOUT_S)
        for victim in nodes:
            note(f"kill node {victim}")
            cluster.fail_over(victim)
            cluster.wait_until_balanced()
    run.end()
    versions = {it.metadata_version() for it in nodes.values()}
    run.check(f"metadata version {versions} at the end", min(versions) > max(first))


def stall(node: Server, stopped_s: float, running_s: float, times: int) -> None:
    for _ in range(times):
        node.signal(signal.SIGSTOP)
        time.sleep(stopped_s)
        node.signal(signal.SIGCONT)
        time.sleep(running_s)


def calm(run: ScenarioRun) -> None:
    # A busy loop would starve the other nodes too, since they share the machine's CPUs.
    stalls = {
        "frozen for 0.5 s": (0.5, 0, 1),
        "frozen for 1 s": (1, 0, 1),
        f"running a tenth of the time for {STARVED_S} s": (0.225, 0.025, 4 * STARVED_S),
    }
    run.begin(len(stalls) * len(NODE_IDS), KEYED_LOAD)
    before = run.cluster.wait_until_balanced()
    total = 0
    for name, pattern in stalls.items():
        for number, node in run.cluster.nodes.items():
            stall(node, *pattern)
            run.sleep(1.5)
            after = run.cluster.wait_until_balanced()
            changes = sum(
                after.partitions[at].leader_epoch - it.leader_epoch
                for at, it in before.partitions.items()
            )
            note(
                f"node {number} {name}: {changes} leader epoch changes, "
                f"controller {before.controller} then {after.controller}"
            )
            before, total = after, total + changes
    run.end()
    description = f"{total} leader epoch changes over {len(before.partitions)} partitions, target 0"
    run.target(description, total == 0)


ALL: dict[str, Callable[[ScenarioRun], None]] = {
    scenario.__name__: scenario
    for scenario in (random, failover, rolling, upgrade, calm, chores, fill)
}
