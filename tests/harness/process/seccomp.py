"""Runs a command under a Docker seccomp profile, loaded by libseccomp as Docker's runtime does.

    python -m harness.process.seccomp PROFILE COMMAND...

A call that the profile does not name kills the process, so that none can fail unnoticed.
"""

import ctypes
import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

from harness.paths import ROOT

KILL_PROCESS, ERRNO, ALLOW = 0x8000_0000, 0x0005_0000, 0x7FFF_0000
PROFILE = ROOT / "docs/deploy/seccomp.json"
COMPARISONS = {"SCMP_CMP_MASKED_EQ": 7}


class Comparison(ctypes.Structure):
    _fields_ = (
        ("index", ctypes.c_uint),
        ("op", ctypes.c_int),
        ("value", ctypes.c_uint64),
        ("value_two", ctypes.c_uint64),
    )


def load(profile: dict[str, Any]) -> None:
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(ctypes.c_uint32(KILL_PROCESS)))
    for rule in profile["syscalls"]:
        action = ALLOW if rule["action"] == "SCMP_ACT_ALLOW" else ERRNO | rule["errnoRet"]
        tests = [
            Comparison(it["index"], COMPARISONS[it["op"]], it["value"], it["valueTwo"])
            for it in rule.get("args", [])
        ]
        for name in rule["names"]:
            number = library.seccomp_syscall_resolve_name(name.encode())
            array = (Comparison * len(tests))(*tests)
            if library.seccomp_rule_add_array(context, action, number, len(tests), array):
                sys.exit(f"error: libseccomp refuses the rule for {name}")
    if library.seccomp_load(context):
        sys.exit("error: libseccomp cannot load the profile")


def under(profile: Path = PROFILE) -> list[str]:
    """A wrapper that becomes its command."""
    return [sys.executable, "-m", "harness.process.seccomp", str(profile)]


def without_io_uring(directory: Path) -> list[str]:
    """Our profile, but refusing io_uring. Docker's default one allows all the other calls too."""
    profile = json.loads(PROFILE.read_text())
    names = profile["syscalls"][0]["names"]
    refused = [name for name in names if name.startswith("io_uring")]
    names[:] = [name for name in names if name not in refused]
    profile["syscalls"].append({"action": "SCMP_ACT_ERRNO", "errnoRet": 1, "names": refused})
    (directory / "seccomp.json").write_text(json.dumps(profile))
    return under(directory / "seccomp.json")


if __name__ == "__main__":
    program = shutil.which(sys.argv[2]) or sys.exit(f"error: {sys.argv[2]} is not found")
    load(json.loads(Path(sys.argv[1]).read_text()))
    os.execv(program, sys.argv[2:])
