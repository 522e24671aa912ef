"""What the command lines of the fault tests and the benchmarks share."""

import os
import signal
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NoReturn

from harness.errors import Failure
from harness.paths import TARGET

# The flag, its type, its metavar, its default and its help.
Flag = tuple[str, Callable[[str], object], str, object, str]


def count(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def path(text: str) -> Path:
    return Path(text).absolute()


BINARY_FLAGS: tuple[Flag, ...] = (
    ("--ringmill", path, "FILE", TARGET / "release/ringmill", "the broker"),
    ("--loadgen", path, "FILE", TARGET / "release/loadgen", "the load generator"),
)


def add_flags(parser: ArgumentParser, *flags: Flag) -> None:
    for flag, kind, metavar, default, meaning in flags:
        text = f"{meaning} (default: %(default)s)"
        parser.add_argument(flag, type=kind, metavar=metavar, default=default, help=text)


def require_executables(parser: ArgumentParser, binaries: Iterable[Path]) -> None:
    for binary in binaries:
        if not (binary.is_file() and os.access(binary, os.X_OK)):
            parser.error(f"{binary} is not an executable; run `cargo build --release`")


def run_main(main: Callable[[], int]) -> NoReturn:
    # Unwinding is what stops the brokers and deletes their data.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
    except (Failure, OSError) as error:
        sys.exit(f"error: {error}")
