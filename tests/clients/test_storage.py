"""Segments are in Kafka's format, and bytes take the direct and zero-copy paths."""

import random
import re
import subprocess
from pathlib import Path

from conftest import Brokers
from drivers.confluent import Confluent
from drivers.java import Java
from harness.process.jvm import SHORT_LIVED, java_command
from harness.protocol.confluent import create_topic
from harness.protocol.records import Record
from harness.protocol.segments import CODECS, segment_files
from harness.wait import wait_for
from samples import numbered

SPLICED = "ringmill_fetch_spliced_bytes_total"


def test_dump_log_segments_finds_every_segment_valid(brokers: Brokers, java: Java) -> None:
    broker = brokers.start()
    create_topic(broker.address, "rolled", 1, {"segment.bytes": "20000"})
    records = numbered(range(100 * len(CODECS)))
    for index, codec in enumerate(CODECS):
        java.produce(broker.address, "rolled", records[100 * index :][:100], codec)
    broker.stop()
    files = segment_files(broker.data_dir, "rolled", 0)
    assert len(files) > 2

    command = java_command("org.apache.kafka.tools.DumpLogSegments", *SHORT_LIVED)
    command += ["--print-data-log", "--files", ",".join(file.name for file in files)]
    dump = subprocess.run(command, cwd=files[0].parent, capture_output=True, text=True, check=True)

    # It says this of Kafka's own segments too, whenever one starts past offset 0.
    false_alarm = r"Non-consecutive offsets in .+/0*(\d+)\.log\n  -1 is followed by \1\n"
    assert re.sub(false_alarm, "", dump.stderr) == ""
    expected_lines = ("Dumping ", "Log starting offset: ", "baseOffset: ", "| offset: ")
    assert [line for line in dump.stdout.splitlines() if not line.startswith(expected_lines)] == []
    assert set(re.findall(r"isvalid: (\w+)", dump.stdout)) == {"true"}
    assert set(re.findall(r"compresscodec: (\w+)", dump.stdout)) == set(CODECS)
    dumped = re.findall(r"(?m)^\| offset: (\d+) .* key: (\S+) payload: (.*)$", dump.stdout)
    assert [Record(0, int(o), k.encode(), v.encode()) for o, k, v in dumped] == records


def test_segments_are_opened_with_o_direct(brokers: Brokers, tmp_path: Path) -> None:
    trace = tmp_path / "trace"
    strace = ("strace", "--daemonize", "--follow-forks", "--trace=openat", "--output", trace)
    broker = brokers.start(wrapper=strace)
    create_topic(broker.address, "traced", 1, {"segment.bytes": "20000"})
    for start in range(0, 100, 25):
        Confluent().produce(broker.address, "traced", numbered(range(start, start + 25)), "none")
    exited = re.compile(rf"(?m)^{broker.pid} +\+\+\+ exited")
    broker.stop()
    wait_for("strace to finish", lambda: exited.search(trace.read_text()))

    opens = re.findall(r'openat\(.*?(\d{20}\.log)", ([A-Z_|]+)', trace.read_text())
    files = {file.name for file in segment_files(broker.data_dir, "traced", 0)}
    assert len(files) > 1
    assert {name for name, _ in opens} == files
    assert [(name, flags) for name, flags in opens if "O_DIRECT" not in flags.split("|")] == []


def test_large_fetches_are_spliced_and_small_ones_are_not(brokers: Brokers) -> None:
    broker, client = brokers.start(shards=2), Confluent()
    rng, count, size = random.Random(1), 32, 250_000
    large = [Record(0, offset, None, rng.randbytes(size)) for offset in range(count)]

    def round_trip(topic: str, records: list[Record]) -> None:
        create_topic(broker.address, topic, 1)
        client.produce(broker.address, topic, records, "none")
        assert client.consume(broker.address, topic, 1) == records

    round_trip("small", numbered(range(3)))
    assert broker.metric(SPLICED) == [0, 0]

    round_trip("large", large)
    # A range that ends just past the edge of a cache chunk leaves a remainder too small to splice.
    assert 0.8 < sum(broker.metric(SPLICED)) / (count * size) < 1.01
