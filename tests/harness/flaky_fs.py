"""A FUSE filesystem that passes calls on to a directory, and fails some of them on request.

    python -m harness.flaky_fs DIRECTORY MOUNTPOINT FAULTS

FAULTS is a JSON file such as {"read": ["EAGAIN", "EINTR", null]}. The calls of that kind on each
segment or journal get those answers in turn, over and over; null is success. Each failure is
printed.
"""

import errno
import json
import os
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import mfusepy

STAT = ("st_mode", "st_nlink", "st_size", "st_uid", "st_gid")
STATVFS = ("f_bavail", "f_bfree", "f_blocks", "f_bsize", "f_favail", "f_ffree", "f_files")


class FlakyFilesystem:
    use_ns = True

    def __init__(self, root: Path, faults: Path) -> None:
        self._root, self._faults = root, faults
        self._calls: Counter[tuple[str, str]] = Counter()

    def _at(self, path: str) -> Path:
        return self._root / path.lstrip("/")

    def _fail(self, call: str, path: str | None) -> None:
        answers = json.loads(self._faults.read_text()).get(call)
        if answers and path and path.endswith((".log", ".journal")):
            name = answers[self._calls[call, path] % len(answers)]
            self._calls[call, path] += 1
            if name:
                print(call, name, flush=True)
                raise OSError(getattr(errno, name), name)

    def getattr(self, path: str, fh: int | None = None) -> dict[str, Any]:
        details = self._at(path).lstat()
        return {key: getattr(details, key) for key in STAT}

    def statfs(self, path: str) -> dict[str, Any]:
        details = os.statvfs(self._root)
        return {key: getattr(details, key) for key in STATVFS}

    def readdir(self, path: str, fh: int) -> list[str]:
        return [".", "..", *(it.name for it in self._at(path).iterdir())]

    def mkdir(self, path: str, mode: int) -> None:
        self._at(path).mkdir(mode)

    def rmdir(self, path: str) -> None:
        self._at(path).rmdir()

    def unlink(self, path: str) -> None:
        self._at(path).unlink()

    def rename(self, old: str, new: str) -> None:
        self._at(old).rename(self._at(new))

    def truncate(self, path: str, length: int, fh: int | None = None) -> None:
        os.truncate(self._at(path), length)

    def open(self, path: str, flags: int) -> int:
        return os.open(self._at(path), os.O_RDWR | (flags & os.O_TRUNC))

    def create(self, path: str, mode: int, flags: int = 0) -> int:
        return os.open(self._at(path), os.O_RDWR | os.O_CREAT, mode)

    def release(self, path: str, fh: int) -> None:
        os.close(fh)

    def read(self, path: str, size: int, offset: int, fh: int) -> bytes:
        self._fail("read", path)
        return os.pread(fh, size, offset)

    def write(self, path: str, data: bytes, offset: int, fh: int) -> int:
        self._fail("write", path)
        return os.pwrite(fh, data, offset)

    def fallocate(self, path: str, mode: int, offset: int, size: int, fh: int) -> None:
        self._fail("fallocate", path)
        os.posix_fallocate(fh, offset, size)


if __name__ == "__main__":
    directory, mountpoint, faults = sys.argv[1:]
    mfusepy.FUSE(
        FlakyFilesystem(Path(directory), Path(faults)), mountpoint, foreground=True, nothreads=True
    )
