"""What a change costs while there are many topics, ACLs or partitions."""

import struct
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from secrets import token_hex

from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)

from harness.brokers.addresses import NODE_IDS
from harness.brokers.ringmill import Ringmill
from harness.errors import Failure
from harness.process.loadgen import KEYED_LOAD, Loadgen, longest_pause_s, record_errors
from harness.protocol import raw
from harness.protocol.wire import CREATE_TOPICS, DELETE_TOPICS, encode_request, encode_string
from harness.wait import TIMEOUT_S, wait_for
from side_by_side import machine
from side_by_side.bench import Bench
from side_by_side.cluster import CHECKPOINT_WAIT_S, FAILOVER_RATE, FAILOVER_S_MAX, running_ringmill
from side_by_side.growth import Costs, compare_sizes, create_topic, resident_mb
from side_by_side.many_clients import DEFAULT, connected
from side_by_side.report import Measurement

CHANGES_MEASURED = 1000
CHURNED_AT_ONCE = 500
CREATED_IN_FAILOVER = 5000
LARGE_CLUSTER_TOPICS, LARGE_CLUSTER_PARTITIONS = 200, 200_000
TIMEOUT = struct.pack(">i", raw.REQUEST_TIMEOUT_MS)


def change_topics(broker: Ringmill, names: Sequence[str], delete: bool = False) -> None:
    shape = b"" if delete else struct.pack(">ihii", 1, 1, 0, 0)
    topics = (struct.pack(">i", len(names)), *(encode_string(it) + shape for it in names), TIMEOUT)
    request = (
        encode_request(DELETE_TOPICS, 1, *topics)
        if delete
        else encode_request(CREATE_TOPICS, 2, *topics, b"\0")
    )
    no_error = b"\0\0" if delete else b"\0\0\xff\xff"
    with connected(broker, 1) as one:
        response = next(raw.exchange(one, [request]))
    if response[12:] != b"".join(encode_string(name) + no_error for name in names):
        raise Failure(f"topics were refused: {response[:200]!r}")


def one_more_topic(_: Bench, broker: Ringmill, count: int) -> Costs:
    for first in range(0, count, CHURNED_AT_ONCE):
        change_topics(broker, [f"old_{it}" for it in range(first, first + CHURNED_AT_ONCE)])
    before = machine.cpu_seconds(broker.pid)
    for number in range(CHANGES_MEASURED):
        change_topics(broker, [f"old_but_new_{number}"])
    spent = machine.cpu_seconds(broker.pid) - before
    return {"CPU ms for one more": 1000 * spent / CHANGES_MEASURED}


def acl(number: int) -> AclBinding:
    resource = (ResourceType.TOPIC, f"topic-{number}", ResourcePatternType.LITERAL)
    grant = ("*", AclOperation.READ, AclPermissionType.ALLOW)
    return AclBinding(*resource, f"User:app-{number % 500}", *grant)


def with_acls(bench: Bench) -> Iterator[Measurement]:
    password = token_hex()

    def one_more(_: Bench, broker: Ringmill, count: int) -> Costs:
        login = {"sasl.mechanism": "PLAIN", "sasl.username": "admin", "sasl.password": password}
        target = {"bootstrap.servers": broker.address, "security.protocol": "SASL_PLAINTEXT"}
        admin = AdminClient({**target, **login})

        def add(numbers: range) -> None:
            for added in admin.create_acls([acl(number) for number in numbers]).values():
                added.result(TIMEOUT_S)

        add(range(count))
        before = machine.cpu_seconds(broker.pid)
        for number in range(count, count + CHANGES_MEASURED):
            add(range(number, number + 1))
        spent = machine.cpu_seconds(broker.pid) - before
        return {"CPU ms for one more": 1000 * spent / CHANGES_MEASURED}

    with bench.directory() as directory:
        (secret := directory / "secret").write_text(password)
        flags = ("--auth", "sasl", "--admin-user", "admin", "--admin-password-file", secret)
        yield from compare_sizes(bench, "ACLs", one_more, 4000, (*DEFAULT, *flags), ratio_max=1.5)


def with_topics(bench: Bench) -> Iterator[Measurement]:
    return compare_sizes(bench, "topics", one_more_topic, 2000, DEFAULT, ratio_max=1.5)


def churn(_: Bench, broker: Ringmill, count: int) -> Costs:
    batch = raw.encode_batch(raw.ONE_EMPTY_RECORD, time_ms=int(time.time() * 1000))
    with connected(broker, 20) as connections:
        for first in range(0, count, CHURNED_AT_ONCE):
            names = [f"topic-{it}" for it in range(first, first + CHURNED_AT_ONCE)]
            change_topics(broker, names)
            responses = raw.exchange(connections, (raw.produce(it, [0], batch) for it in names))
            for name, response in zip(names, responses, strict=True):
                raw.produced_offsets(name, response)
            change_topics(broker, names, delete=True)
    return {"peak resident MB": machine.peak_resident_bytes(broker.pid) / 1e6}


def with_churn(bench: Bench) -> Iterator[Measurement]:
    what, flags = "topics created, written and deleted", ("--shards", 1, "--memory", "64MiB")
    return compare_sizes(bench, what, churn, 5500, flags, ratio_max=1.5)


def has_begun(data_dir: Path) -> bool:
    return any(data_dir.glob("large-*"))


def failover_while_creating(bench: Bench) -> Iterator[Measurement]:
    """Kills the nodes in turn, so three kills include the controller."""
    pauses = []
    for node in islice(cycle(NODE_IDS), bench.options.repeats):
        flags = (*KEYED_LOAD, "--rate", FAILOVER_RATE)
        with (
            running_ringmill(bench) as cluster,
            bench.directory() as directory,
            Loadgen(
                bench.options.loadgen, directory, cluster.address, FAILOVER_S_MAX, flags
            ) as load,
            ThreadPoolExecutor() as background,
        ):
            load.start()
            survivor = next(it for at, it in cluster.nodes.items() if at != node)
            # Its reply is lost if the controller is the one that dies.
            background.submit(create_topic, bench, survivor.address, "large", CREATED_IN_FAILOVER)
            wait_for("the first directory", partial(has_begun, survivor.data_dir))
            outage = cluster.fail_over(node)
            cluster.wait_until_in_sync()
            result = load.finish()
        if any(record_errors(result).values()):
            raise Failure(f"the check failed after kill -9: {record_errors(result)}")
        pauses.append(longest_pause_s(result, *outage))
    name = f"pause after kill -9 while {CREATED_IN_FAILOVER:,} partitions are created, s"
    yield Measurement(name, pauses, at_most=3)


def large_cluster(bench: Bench) -> Iterator[Measurement]:
    """Three replicas of each partition, so every node holds them all."""
    settings = {"memory": "4GiB", "leader.imbalance.check.interval.seconds": 300}
    each = LARGE_CLUSTER_PARTITIONS // LARGE_CLUSTER_TOPICS
    with running_ringmill(bench, **settings) as cluster:
        nodes = [it for it in cluster.nodes.values() if isinstance(it, Ringmill)]

        def until_in_sync(among: Sequence[Ringmill]) -> None:
            wait_for("full ISRs", lambda: all(it.is_replicated() for it in among), 900, 1)

        began = time.perf_counter()
        for number in range(LARGE_CLUSTER_TOPICS):
            create_topic(bench, cluster.address, f"topic-{number}", each)
        until_in_sync(nodes)
        costs = {"s to create": [time.perf_counter() - began]}
        time.sleep(CHECKPOINT_WAIT_S)
        pids = [node.pid for node in nodes]
        costs["idle, % of a core"] = machine.cpu_percentages(pids, bench.options.duration)
        costs["resident MB"] = [resident_mb(node) for node in nodes]

        nodes[0].kill()
        began = time.perf_counter()

        def is_replaced() -> bool:
            led = sum(sum(node.metric("ringmill_partitions_led")) for node in nodes[1:])
            return led == LARGE_CLUSTER_PARTITIONS

        wait_for("new leaders", is_replaced, 300, 0.2)
        costs["s from kill -9 until all have leaders"] = [time.perf_counter() - began]
        began = time.perf_counter()
        nodes[0].launch()
        nodes[0].wait_until_ready(900)
        costs["s to restart"] = [time.perf_counter() - began]
        until_in_sync(nodes)
        costs["s from the restart until all are in sync"] = [time.perf_counter() - began]
        costs["peak resident MB"] = [machine.peak_resident_bytes(it.pid) / 1e6 for it in nodes]
    for name, samples in costs.items():
        yield Measurement(f"{LARGE_CLUSTER_PARTITIONS:,} partitions on 3 nodes, {name}", samples)
