"""Runs consumer groups whose members are processes, and judges what they report.

A member program takes one argument, `Settings` as JSON. It joins the group, reads from the
committed offsets or else the start, commits only what it has reported, and leaves on SIGTERM.
It reports on standard output, without buffering:

    assign TOPIC:PARTITION...        once it owns these as well
    revoke TOPIC:PARTITION...        before it lets the group know that it gave them up
    record TOPIC:PARTITION OFFSET
"""

from dataclasses import dataclass
from typing import Literal

# The first two use the classic protocol. The third is KIP-848.
Rebalance = Literal["eager", "cooperative", "consumer"]


@dataclass(frozen=True)
class Settings:
    address: str
    group: str
    # The client id.
    name: str
    rebalance: Rebalance
    # A topic, or a regular expression if it starts with ^.
    subscription: str
    # Empty unless the member is static.
    instance: str
    # Under KIP-848 the broker decides this.
    session_ms: int
    # Between heartbeats, between commits, and between looks for new topics.
    interval_ms: int
