"""Small real filesystems that fill up or fail. Mounting them needs root."""

import errno
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from confluent_kafka import KafkaError, Message, Producer, TopicPartition
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
)

from conftest import CLUSTER
from drivers.confluent import Confluent
from harness.brokers.addresses import loopback_addresses
from harness.brokers.cluster import ringmill_cluster
from harness.brokers.ringmill import Ringmill, set_flags
from harness.paths import broker_binary
from harness.process.command import map_str
from harness.protocol.confluent import create_topic
from harness.protocol.metadata import has_leader
from harness.wait import TIMEOUT_S, wait_for

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="mounting needs root")

BINARY = broker_binary()
MIB = 2**20
SETTINGS = {
    "journal.bytes": "8MiB",
    "disk.reserve.bytes": "16MiB",
    "segment.bytes": "4MiB",
    "log.retention.check.interval.ms": 100,
}
FLAGS = ["--shards=2", "--memory=128MiB", *set_flags(SETTINGS)]
PARTITIONS = 4


def unmount(path: Path) -> None:
    """A killed broker's ring keeps its files open for a moment."""
    umount: list[str | Path] = ["umount", "--quiet", path]
    wait_for("the unmount", lambda: subprocess.run(umount, check=False).returncode == 0)


class Disk:
    """XFS is at least 300 MB, so most of it is taken at the start."""

    def __init__(self, directory: Path, kind: str) -> None:
        self.path, self._image = directory / "node-3", directory / "image"
        self.data_dir = self.path / "data"
        self.path.mkdir()
        with self._image.open("wb") as image:
            image.truncate(320 * MIB)
        # No share for root, and few inodes.
        shape = ["-i", "maxpct=1"] if kind == "xfs" else ["-m", "0", "-N", "2048"]
        subprocess.run([f"mkfs.{kind}", "-q", *shape, self._image], check=True)

    @contextmanager
    def mounted(self) -> Iterator[None]:
        subprocess.run(["mount", "-o", "loop", self._image, self.path], check=True)
        try:
            if not (self.path / "taken").exists():
                self.take("taken", leave=96 * MIB)
            yield
        finally:
            unmount(self.path)

    def take(self, name: str, leave: int = 0) -> None:
        with (self.path / name).open("wb") as file:
            size, step = 0, 64 * MIB
            while step >= 4096:
                free = os.statvfs(self.path)
                try:
                    if free.f_bavail * free.f_frsize - step < leave:
                        raise OSError
                    os.posix_fallocate(file.fileno(), size, step)
                    size += step
                except OSError:
                    step //= 2
            with suppress(OSError):
                os.fsync(file.fileno())

    def take_inodes(self) -> None:
        while True:
            try:
                (self.path / f"inode.{os.urandom(8).hex()}").touch()
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
                return

    def fail(self) -> None:
        """From now on all I/O fails, and what was not synced is lost."""
        subprocess.run(["xfs_io", "-x", "-c", "shutdown", self.path], check=True)


@pytest.fixture(params=["ext4", "xfs"])
def disk(tmp_path: Path, request: pytest.FixtureRequest) -> Disk:
    return Disk(tmp_path, request.param)


class Writer:
    """Remembers what was acknowledged. Small records take the journal, and large ones do not."""

    def __init__(self, address: str, topic: str) -> None:
        self.topic = topic
        self.acknowledged: dict[tuple[int, int], bytes] = {}
        self._producer = Producer({"bootstrap.servers": address, "retries": 0})

    def write(self) -> set[int]:
        """Writes a little to each partition, and returns the codes of the errors."""
        errors = set()

        def delivered(error: KafkaError | None, message: Message) -> None:
            if error:
                errors.add(error.code())
            else:
                position = (message.partition() or 0, message.offset() or 0)
                self.acknowledged[position] = (message.value() or b"")[:16]

        for partition in range(PARTITIONS):
            value = os.urandom(16) * (30_000 if partition % 2 else 3_000)
            self._producer.produce(self.topic, value, partition=partition, on_delivery=delivered)
        assert self._producer.flush(TIMEOUT_S) == 0
        return errors

    def fill(self) -> None:
        assert wait_for("a refusal", self.write, interval=0) == {KafkaError.KAFKA_STORAGE_ERROR}

    def resume(self) -> None:
        wait_for("writes to be taken", lambda: not self.write())

    def check(self, address: str) -> None:
        records = Confluent().consume(address, self.topic, PARTITIONS)
        stored = {(it.partition, it.offset): (it.value or b"")[:16] for it in records}
        assert self.acknowledged
        assert self.acknowledged.items() <= stored.items()


def writer(address: str, topic: str) -> Writer:
    create_topic(address, topic, PARTITIONS)
    return Writer(address, topic)


def free_space(address: str, topic: str, how: str) -> None:
    admin = AdminClient({"bootstrap.servers": address})
    if how == "topic":
        admin.delete_topics([topic])[topic].result(TIMEOUT_S)
    elif how == "records":
        ends = [TopicPartition(topic, partition, -1) for partition in range(PARTITIONS)]
        for deletion in admin.delete_records(ends).values():
            deletion.result(TIMEOUT_S)
    else:
        entry = ConfigEntry("retention.ms", "1", incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", topic, incremental_configs=[entry])
        admin.incremental_alter_configs([resource])[resource].result(TIMEOUT_S)


@pytest.mark.parametrize("how", ["topic", "records", "retention"])
def test_fill_read_delete_resume(disk: Disk, how: str) -> None:
    with (
        disk.mounted(),
        Ringmill(BINARY, disk.path.parent, [*FLAGS, "--data-dir", disk.data_dir]) as it,
    ):
        it.start()
        kept, bulk = writer(it.address, "kept"), writer(it.address, "bulk")
        assert not kept.write()
        bulk.fill()
        # Another program takes the reserve too.
        disk.take("rest")
        assert it.metric("ringmill_disk_full") == [1, 1]
        bulk.check(it.address)
        if how == "records":
            it.kill()
            it.start()
            kept = Writer(it.address, "kept")
        free_space(it.address, "bulk", how)
        kept.resume()
        it.kill()
        it.start()
        kept.check(it.address)


def test_writes_under_way_wait_out_a_disk_that_another_program_fills(disk: Disk) -> None:
    with (
        disk.mounted(),
        Ringmill(BINARY, disk.path.parent, [*FLAGS, "--data-dir", disk.data_dir]) as it,
    ):
        it.start()
        busy = writer(it.address, "busy")
        for _ in range(3):
            busy.resume()
            disk.take("rest")
            busy.fill()
            busy.check(it.address)
            (disk.path / "rest").unlink()
        busy.resume()
        it.stop()
        it.start()
        busy.check(it.address)


def test_deletion_frees_the_space_that_accepted_records_wait_for(disk: Disk) -> None:
    """The small records are only in the journal, and are more than the ballast makes room for."""
    flags = [*FLAGS, "--set=disk.reserve.bytes=4MiB", "--data-dir", disk.data_dir]
    with disk.mounted(), Ringmill(BINARY, disk.path.parent, flags) as broker:

        def write(count: int, size: int) -> None:
            producer = Producer({"bootstrap.servers": broker.address, "linger.ms": 0})
            for partition in [*range(PARTITIONS)] * count:
                producer.produce("t", os.urandom(size), partition=partition)
                assert producer.flush(TIMEOUT_S) == 0

        broker.start()
        create_topic(broker.address, "t", PARTITIONS)
        write(10, 500_000)
        broker.stop()
        broker.start()
        write(30, 30_000)
        disk.take("rest")
        admin = AdminClient({"bootstrap.servers": broker.address})
        starts = [TopicPartition("t", partition, 9) for partition in range(PARTITIONS)]
        for deletion in admin.delete_records(starts).values():
            assert deletion.result(TIMEOUT_S).low_watermark == 9
        broker.kill()
        broker.start()
        offsets = [it.offset for it in Confluent().consume(broker.address, "t", PARTITIONS)]
        assert sorted(offsets) == sorted([*range(9, 40)] * PARTITIONS)


def problems(address: str) -> list[str]:
    status = [BINARY, "cluster", "status", "--json", "-b", address]
    return list(json.loads(subprocess.check_output(map_str(status)))["problems"])


@pytest.mark.parametrize("how", ["topic", "records", "retention"])
def test_a_disk_without_inodes_is_full_and_can_be_freed(disk: Disk, how: str) -> None:
    flags = [*FLAGS, "--set=segment.bytes=256KiB", "--data-dir", disk.data_dir]
    with disk.mounted(), Ringmill(BINARY, disk.path.parent, flags) as broker:
        broker.start()
        kept, bulk = writer(broker.address, "kept"), writer(broker.address, "bulk")
        assert not any(bulk.write() for _ in range(40))
        assert not kept.write()
        assert problems(broker.address) == []
        disk.take_inodes()
        wait_for("the disk to count as full", lambda: broker.metric("ringmill_disk_full") == [1, 1])
        bulk.fill()
        for _ in range(2):
            broker.kill()
            disk.take_inodes()
            broker.start()
        bulk.check(broker.address)
        full, refusing = problems(broker.address)
        assert full == "node 1 has a full disk"
        assert refusing.startswith("8 partitions refusing writes")

        def segment_bytes() -> int:
            with suppress(FileNotFoundError):
                return sum(it.stat().st_size for it in disk.data_dir.rglob("*.log"))
            return sys.maxsize

        assert segment_bytes() > 32 * MIB
        disk.take_inodes()
        free_space(broker.address, "bulk", how)
        wait_for("the segments to go", lambda: segment_bytes() < 8 * MIB)
        assert sum(broker.metric("ringmill_partitions_offline")) == 0
        # The segments had fewer inodes than the reserve and the ballast lack.
        for file in disk.path.glob("inode.*"):
            file.unlink()
        Writer(broker.address, "kept").resume()
        assert problems(broker.address) == []
        kept.check(broker.address)


def test_a_full_directory_of_format_1_is_upgraded(disk: Disk) -> None:
    flags = [*FLAGS, "--data-dir", disk.data_dir]
    with disk.mounted(), Ringmill(BINARY, disk.path.parent, flags) as broker:
        broker.start()
        broker.stop()
        (disk.data_dir / "format").write_text("format 1\nnode-id 1\n")
        disk.take_inodes()
        broker.start()
        assert (disk.data_dir / "format").read_text() == "format 2\nnode-id 1\n"


def test_a_filesystem_without_fallocate(tmp_path: Path) -> None:
    disk = Disk(tmp_path, "ext3")
    flags = [*FLAGS, "--data-dir", disk.data_dir]
    with disk.mounted(), Ringmill(BINARY, tmp_path, flags) as broker:
        probe = ["fallocate", "--length=4096", disk.path / "probe"]
        assert b"not supported" in subprocess.run(map_str(probe), capture_output=True).stderr
        (disk.path / "taken").unlink()
        doctor = [BINARY, "doctor", "--data-dir", disk.data_dir]
        findings = subprocess.run(map_str(doctor), capture_output=True, text=True).stdout
        assert "MB/s" in findings
        assert "failed" not in findings
        disk.take("taken", leave=96 * MIB)
        broker.start()
        kept, bulk = writer(broker.address, "kept"), writer(broker.address, "bulk")
        assert not kept.write()
        bulk.fill()
        broker.kill()
        disk.take("rest")
        broker.start()
        bulk.check(broker.address)
        free_space(broker.address, "bulk", "records")
        Writer(broker.address, "kept").resume()
        kept.check(broker.address)


class FlakyFilesystem:
    """A filesystem that answers some calls on segments and journals with errors."""

    def __init__(self, directory: Path) -> None:
        self.path, self._directory = directory / "mounted", directory
        self._faults, self._output = directory / "faults.json", directory / "failures"

    @contextmanager
    def mounted(self) -> Iterator[None]:
        backing = self._directory / "backing"
        backing.mkdir()
        self.path.mkdir()
        self.answer()
        program = [sys.executable, "-m", "harness.flaky_fs"]
        command = map_str([*program, backing, self.path, self._faults])
        with self._output.open("w") as output, subprocess.Popen(command, stdout=output) as daemon:
            try:
                wait_for("the mount", self.path.is_mount)
                yield
            finally:
                daemon.terminate()

    def answer(self, **answers: list[str | None]) -> None:
        draft = self._faults.with_suffix(".new")
        draft.write_text(json.dumps(answers))
        draft.rename(self._faults)

    def failures(self) -> set[str]:
        return set(self._output.read_text().splitlines())


@pytest.fixture
def flaky(tmp_path: Path) -> Iterator[tuple[FlakyFilesystem, Ringmill]]:
    disk = FlakyFilesystem(tmp_path)
    with disk.mounted(), Ringmill(BINARY, tmp_path, [*FLAGS, "--data-dir", disk.path]) as broker:
        yield disk, broker


@pytest.mark.parametrize("error", ["EAGAIN", "EINTR"])
def test_reads_and_writes_that_the_kernel_puts_off_are_repeated(
    flaky: tuple[FlakyFilesystem, Ringmill], error: str
) -> None:
    disk, broker = flaky
    # A large transfer is several calls, which must all succeed.
    answers = [error, error, error, *[None] * 20]
    disk.answer(read=answers, write=answers, fallocate=[error, error, None])
    broker.start()
    busy = writer(broker.address, "busy")
    assert not any(busy.write() for _ in range(5))
    broker.kill()
    broker.start()
    busy.check(broker.address)
    assert sum(broker.metric("ringmill_partitions_offline")) == 0
    assert disk.failures() == {f"{call} {error}" for call in ("read", "write", "fallocate")}


@pytest.mark.parametrize("error", ["EIO", "EAGAIN"])
def test_a_lasting_read_error_is_not_called_damage(
    flaky: tuple[FlakyFilesystem, Ringmill], error: str
) -> None:
    disk, broker = flaky
    broker.start()
    busy = writer(broker.address, "busy")
    assert not busy.write()
    broker.stop()
    broker.start()
    disk.answer(read=[error])
    consume = [BINARY, "consume", "busy", "-b", broker.address]
    with subprocess.Popen(map_str(consume), stdout=subprocess.DEVNULL) as consumer:
        try:
            wait_for("the error", lambda: "partition offline" in broker.log_tail(), 60)
        finally:
            consumer.kill()
    assert "accept-loss" not in broker.log_path.read_text()
    broker.kill()
    disk.answer()
    broker.start()
    busy.check(broker.address)


def test_nothing_is_acknowledged_after_the_disk_fails(disk: Disk) -> None:
    with Ringmill(BINARY, disk.path.parent, [*FLAGS, "--data-dir", disk.data_dir]) as broker:
        with disk.mounted():
            broker.start()
            busy = writer(broker.address, "busy")
            assert not any(busy.write() for _ in range(10))
            disk.fail()
            before = len(busy.acknowledged)
            busy.fill()
            busy.fill()
            assert len(busy.acknowledged) == before
            assert sum(broker.metric("ringmill_partitions_offline")) == PARTITIONS
            broker.kill()
        with disk.mounted():
            broker.start()
            busy.check(broker.address)
            broker.kill()


@pytest.mark.parametrize("fault", ["full", "failed"])
def test_a_cluster_goes_on_without_a_nodes_disk(tmp_path: Path, fault: str) -> None:
    disk = Disk(tmp_path, "ext4")
    settings = CLUSTER | SETTINGS

    def on_disk(node: int) -> list[object]:
        return ["--data-dir", disk.data_dir] if node == 3 else []

    nodes = ringmill_cluster(BINARY, tmp_path / "nodes", loopback_addresses(), settings, on_disk)
    with disk.mounted(), nodes as cluster:
        cluster.start()
        busy = writer(cluster.address, "busy")

        def has_dropped_it() -> bool:
            busy.write()
            metadata = cluster.wait_until("leaders", has_leader, among=(1, 2))
            is_out = (3 not in it.isr for it in metadata.partitions.values() if it.leader != 3)
            leads = any(it.leader == 3 for it in metadata.partitions.values())
            return all(is_out) and (fault == "full" or not leads)

        if fault == "failed":
            disk.fail()
        wait_for("node 3 to leave the ISRs", has_dropped_it, 60, interval=0)
        busy.check(cluster.address)
        if fault == "full":
            free_space(cluster.address, "busy", "records")
            cluster.wait_until_in_sync()
        busy.resume()
