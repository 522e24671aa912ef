"""Where the repository, the installed tools and the binaries are."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# `install.sh` fills it, whatever CARGO_TARGET_DIR says.
CACHE = ROOT / "target" / "clients"
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).absolute()


def broker_binary() -> Path:
    """Not a constant, since only `tests/clients/run` sets the variable."""
    return Path(os.environ["BROKER_BINARY"])
