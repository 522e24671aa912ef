"""Readings from /proc, and a quiet machine between runs."""

import mmap
import os
import re
import resource
import shlex
import time
from contextlib import suppress
from pathlib import Path

KERNEL_THREAD_FLAG = 0x00200000
# A sync this slow has stalled.
STALL_S = 0.04
STALLS_S_MAX = 60


def proc_number(pid: int, file: str, field: str) -> int:
    return int(re.findall(rf"(?m)^{field}:\s+(\d+)", Path(f"/proc/{pid}/{file}").read_text())[0])


def resident_bytes(pid: int) -> int:
    return 1024 * proc_number(pid, "status", "VmRSS")


def peak_resident_bytes(pid: int) -> int:
    return 1024 * proc_number(pid, "status", "VmHWM")


def written_bytes(pid: int) -> int:
    return proc_number(pid, "io", "write_bytes")


def open_files(pid: int) -> int:
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def unmapped_bytes() -> int:
    """Of the whole machine: pages that no process maps any more, and that sockets still hold."""
    lines = (line.split() for line in Path("/proc/meminfo").read_text().splitlines())
    kib = {name.rstrip(":"): int(value) for name, value, *_ in lines}
    return (kib["Active(anon)"] + kib["Inactive(anon)"] - kib["AnonPages"] - kib["Shmem"]) * 1024


def allow_many_files() -> None:
    _, files_max = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files_max, files_max))


def stat_fields(pid: int) -> list[str]:
    """Those after the name, which may itself hold spaces and brackets."""
    return Path(f"/proc/{pid}/stat").read_bytes().rsplit(b")", 1)[1].decode().split()


def cpu_seconds(pid: int) -> float:
    user, system = stat_fields(pid)[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def cpu_percentages(pids: list[int], seconds: float) -> list[float]:
    """Of one core, over the next `seconds`."""
    before = {pid: cpu_seconds(pid) for pid in pids}
    time.sleep(seconds)
    return [100 * (cpu_seconds(pid) - before[pid]) / seconds for pid in pids]


def cpu_percentage(pid: int, seconds: float) -> float:
    return cpu_percentages([pid], seconds)[0]


class KernelCpuTimer:
    """CPU time of the kernel's threads, which do a broker's writeback.

    A container usually hides kernel threads. That favours Kafka.
    """

    def __init__(self) -> None:
        self._start = self._read()

    def stop(self) -> float:
        os.sync()
        return sum(now - self._start.get(pid, 0) for pid, now in self._read().items())

    def _read(self) -> dict[int, float]:
        readings = {}
        for pid in (int(entry.name) for entry in Path("/proc").glob("[0-9]*")):
            with suppress(OSError):
                if int(stat_fields(pid)[6]) & KERNEL_THREAD_FLAG:
                    readings[pid] = cpu_seconds(pid)
        return readings


def hold_memory(leave_bytes: int) -> mmap.mmap:
    """With plenty free, Kafka would never wait for the disk, and its backlog would be in memory."""
    available = 1024 * int(
        re.findall(r"MemAvailable:\s+(\d+)", Path("/proc/meminfo").read_text())[0]
    )
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE
    held = mmap.mmap(-1, max(mmap.PAGESIZE, available - leave_bytes), flags=flags)
    # Or every process that we start would first copy its page tables.
    held.madvise(mmap.MADV_DONTFORK)
    return held


def fill_cache_command(file: Path) -> str:
    """For a shell: fills all free memory with clean pages, by reading a file of holes."""
    name, size = shlex.quote(str(file)), "$(awk '/^MemFree/ {print $2}' /proc/meminfo)K"
    read = f"dd if={name} of=/dev/null bs=1M status=none"
    return f"rm -f {name} && truncate --size {size} {name} && {read}"


def settle(probe: Path, seconds: float) -> bool:
    """Waits until no sync has stalled for `seconds`, and returns whether that came about.

    Syncs stall after heavy writing, and while a virtual machine hands freed memory to its host.
    """
    os.sync()
    began = last_stall = time.monotonic()
    with probe.open("wb", buffering=0) as file:
        while (now := time.monotonic()) < last_stall + seconds:
            if now > began + seconds + STALLS_S_MAX:
                return False
            os.pwrite(file.fileno(), b"\0", 0)
            os.fdatasync(file.fileno())
            if time.monotonic() - now > STALL_S:
                last_stall = time.monotonic()
            time.sleep(STALL_S / 4)
    return True


def describe() -> str:
    models = re.findall(r"(?m)^model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    system = os.uname()
    cpu = models[0] if models else system.machine
    return f"{cpu}, {len(os.sched_getaffinity(0))} CPUs, {memory:.0f} GiB, Linux {system.release}"
