"""Waiting for a condition."""

import time
from collections.abc import Callable
from typing import TypeVar

from harness.errors import Failure

T = TypeVar("T")

# For one request or one command.
TIMEOUT_S = 30


def wait_for(
    what: str, probe: Callable[[], T | None], seconds: float = 30, interval: float = 0.01
) -> T:
    """Returns the first true result of `probe`."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise Failure(f"waited {seconds:g} s for {what}")
        time.sleep(interval)
    return result
