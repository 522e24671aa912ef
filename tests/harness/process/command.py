"""A child process's arguments and log."""

from collections.abc import Sequence
from pathlib import Path

LOG_TAIL_CHARS = 4000


def map_str(words: Sequence[object]) -> list[str]:
    return list(map(str, words))


def read_tail(log: Path) -> str:
    return log.read_text(errors="replace")[-LOG_TAIL_CHARS:]
