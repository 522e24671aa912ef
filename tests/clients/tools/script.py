"""What an operator might type. Each part builds on those before it."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from confluent_kafka import Consumer

from harness.wait import wait_for
from tools.session import Session

QUIET = r"\Astatus 0"
INVALID = "InvalidConfigurationException: .*"
# One record a batch, so that a log's size does not depend on timing.
PRODUCE = "console-producer --sync --timeout 0 --reader-property parse.key=true"
KEYED = "--formatter-property print.key=true --formatter-property print.offset=true"
CONSUME = "console-consumer --timeout-ms 20000"


def run_all(session: Session, scratch: Path) -> None:
    topics(session)
    configs(session)
    records(session)
    offsets_topic(session)
    offsets(session)
    for protocol in ("classic", "consumer"):
        members(session, protocol)
    deletions(session, scratch)
    compaction(session)


def topics(s: Session) -> None:
    s.run("topics --create --topic orders --partitions 2 --config retention.ms=3600000", "Created")
    s.run("topics --create --topic audit", "Created")
    s.run("topics --create --topic audit", "already exists")
    s.run("topics --create --topic audit --if-not-exists", QUIET)
    s.run("topics --alter --topic orders --partitions 3", QUIET)
    s.poll("topics --describe --topic orders", "PartitionCount: 3")
    s.poll("topics --list", "audit\norders\n")
    s.run("topics --alter --topic orders --partitions 2", "status 1")
    s.run("topics --create --topic wide --replication-factor 2", "status 1")
    s.run("topics --describe --topic missing", "does not exist")
    s.poll("topics --describe --under-replicated-partitions", QUIET)
    s.poll("topics --describe --unavailable-partitions", QUIET)


def configs(s: Session) -> None:
    audit = "configs --entity-type topics --entity-name audit"
    s.run(f"{audit} --alter --add-config retention.ms=7200000,max.message.bytes=200", "Completed")
    s.poll(f"{audit} --describe", "max.message.bytes=200")
    s.run(f"{audit} --alter --delete-config max.message.bytes", "Completed")
    s.run(f"{audit} --alter --add-config cleanup.policy=[compact,delete]", "Completed")
    s.poll(f"{audit} --describe", "cleanup.policy=compact,delete")
    s.run(f"{audit} --alter --add-config retention.ms=soon", f"{INVALID}retention.ms")
    s.run(f"{audit} --alter --add-config no.such.key=1", f"{INVALID}no.such.key")
    s.poll("configs --entity-type topics --entity-name orders --describe", "retention.ms=3600000")


def records(s: Session) -> None:
    lines = "".join(f"key-{n}\tvalue {n}\n" for n in range(12))
    s.run(f"{PRODUCE} --topic orders", QUIET, stdin=lines)
    s.poll("get-offsets --topic orders", r"orders:2:[1-9]")
    for time, shows in (("earliest", "orders:2:0"), (1, "orders:2:0"), (7258118400000, QUIET)):
        s.poll(f"get-offsets --topic orders --time {time}", shows)
    s.poll("get-offsets --topic-partitions orders:1-,audit:0", "audit:0:0")
    s.poll(f"{CONSUME} --topic orders --partition 1 --offset 1 --max-messages 2 {KEYED}", "of 2 ")
    s.poll("log-dirs --describe --topic-list audit", '"partition":"audit-0"')
    s.run("topics --create --topic sized", "Created")
    s.run(f"{PRODUCE} --topic sized", QUIET, stdin=lines)
    s.poll("log-dirs --describe --topic-list sized --broker-list 1", '"size":[1-9]')


def offsets_topic(s: Session) -> None:
    # A group that never had members writes nothing but its commits.
    reset = "--reset-offsets --topic sized --to-offset 3 --execute"
    s.run(f"consumer-groups --group archive {reset}", "archive sized 0 3")
    # The partition follows from Java's hash of the group's name.
    first = "--topic __consumer_offsets --partition 38 --offset earliest --max-messages 1"
    formatter = "--formatter org.apache.kafka.tools.consumer.OffsetsMessageFormatter"
    s.poll(f"{CONSUME} {first} {formatter}", '"group":"archive".*"offset":3')


def offsets(s: Session) -> None:
    billing = "consumer-groups --group billing"
    read = f"{CONSUME} --topic sized --group billing --from-beginning {KEYED}"
    s.run(f"{read} --max-messages 5", "Offset:4 key-4 value 4\nProcessed a total of 5")
    s.poll(f"{billing} --describe", "billing sized 0 5 12 7")
    s.run(f"{read} --max-messages 2", "Offset:5 .*\nOffset:6 ")

    reset = f"{billing} --reset-offsets --topic sized"
    s.run(f"{reset} --to-earliest --dry-run", "billing sized 0 0")
    s.run(f"{reset} --shift-by -3 --execute", "billing sized 0 4")
    s.poll(f"{billing} --describe", "billing sized 0 4 12 8")
    s.run(f"{reset} --to-datetime 2001-01-01T00:00:00.000 --execute", "billing sized 0 0")
    s.run(f"{reset} --to-offset 10 --execute --export", "sized,0,10")
    s.run(f"{read} --max-messages 1", "Offset:10 ")
    s.run(f"{billing} --reset-offsets --topic orders:1 --to-latest --execute", "billing orders 1")
    s.poll(f"{billing} --describe", "billing orders 1", sort=True)
    s.run(f"{billing} --delete-offsets --topic sized", "Successful")
    s.poll(f"{billing} --describe --verbose", "billing orders 1")
    s.poll(f"{billing} --describe --state", "Empty")
    s.run("consumer-groups --group missing --describe", "missing")


@contextmanager
def live_member(address: str, protocol: str) -> Iterator[None]:
    config = {"bootstrap.servers": address, "group.id": protocol, "group.protocol": protocol}
    with closing(Consumer(config | {"client.id": "reader", "enable.auto.commit": False})) as member:
        member.subscribe(["orders"])
        wait_for("an assignment", lambda: member.poll(0.1) is None and member.assignment())
        yield


def members(s: Session, protocol: str) -> None:
    group = f"consumer-groups --group {protocol}"
    s.run(f"{group} --reset-offsets --topic orders:0 --to-latest --execute", "orders 0")
    with live_member(s.address, protocol):
        s.poll(f"{group} --describe --state", "Stable 1")
        s.poll(f"{group} --describe --members", "reader 3")
        s.poll(f"{group} --describe --members --verbose", "orders:0,1,2")
        s.poll(f"{group} --describe", "orders 2 .* reader", sort=True)
        s.poll("consumer-groups --list --state stable", f"{protocol} Stable")
        s.poll("consumer-groups --list --type --state", "billing", sort=True)
        s.run(f"{group} --reset-offsets --all-topics --to-earliest --execute", "inactive")
        s.run(f"{group} --delete-offsets --topic orders:0", "subscribed")
        s.run(f"{group} --delete", "GroupNotEmpty")
    s.poll(f"{group} --describe --state", "Empty 0")
    s.run(f"{group} --delete", "successful")
    s.run(f"{group} --delete", "GroupIdNotFound")


def deletions(s: Session, scratch: Path) -> None:
    plan = scratch / "offsets.json"
    for offset, shows in ((4, "low_watermark: 4"), (13, "OffsetOutOfRange")):
        partition = {"topic": "sized", "partition": 0, "offset": offset}
        plan.write_text(json.dumps({"version": 1, "partitions": [partition]}))
        s.run(f"delete-records --offset-json-file '{plan}'", shows)
    s.poll("get-offsets --topic sized --time earliest", "sized:0:4")
    s.run("topics --delete --topic orders", QUIET)
    s.poll("topics --list", r"\A__consumer_offsets\naudit\nsized\n")
    s.poll("consumer-groups --group billing --describe", r"\A(?!(?s:.*)orders)")


def compaction(s: Session) -> None:
    settings = ("cleanup.policy=compact", "segment.ms=1", "min.cleanable.dirty.ratio=0")
    s.run(f"topics --create --topic latest --config {' --config '.join(settings)}", "Created")
    produce = f"{PRODUCE} --topic latest --reader-property null.marker=NULL"
    updates = "".join(f"{key}\t{key}{n}\n" for n in range(3) for key in "abc")
    s.run(f"{produce} --compression-codec gzip", QUIET, stdin=f"once\tkept\n{updates}b\tNULL\n")
    # The segment being written is never compacted, and this starts another.
    s.run(produce, QUIET, stdin="last\tword\n")
    s.poll(
        f"{CONSUME} --topic latest --partition 0 --offset earliest --max-messages 5 {KEYED}",
        r"Offset:0 once kept\nOffset:7 a a2\nOffset:9 c c2\nOffset:10 b null\nOffset:11 last",
    )
