"""What the member programs share."""

import json
import os
import signal
import sys
import threading
from collections.abc import Iterable
from typing import Any

from groups import Settings

POLL_MS = 100


def start() -> tuple[Settings, threading.Event]:
    """The event is set when the member should leave."""
    leaving = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: leaving.set())
    return Settings(**json.loads(sys.argv[1])), leaving


def report(*words: object) -> None:
    os.write(sys.stdout.fileno(), " ".join(map(str, words)).encode() + b"\n")


def report_move(kind: str, partitions: Iterable[Any]) -> None:
    report(kind, *(f"{p.topic}:{p.partition}" for p in partitions))


def librdkafka_config(settings: Settings) -> dict[str, Any]:
    config: dict[str, Any] = {
        "bootstrap.servers": settings.address,
        "client.id": settings.name,
        "auto.offset.reset": "earliest",
        "auto.commit.interval.ms": settings.interval_ms,
        "topic.metadata.refresh.interval.ms": settings.interval_ms,
    }
    if settings.instance:
        config["group.instance.id"] = settings.instance
    if settings.rebalance == "consumer":
        return config | {"group.protocol": "consumer"}
    assignor = "range" if settings.rebalance == "eager" else "cooperative-sticky"
    return config | {
        "partition.assignment.strategy": assignor,
        "session.timeout.ms": settings.session_ms,
        "heartbeat.interval.ms": settings.interval_ms,
    }


def keyword_config(settings: Settings) -> dict[str, Any]:
    """For kafka-python, and for aiokafka, which took its names."""
    return {
        "bootstrap_servers": settings.address,
        "group_id": settings.group,
        "client_id": settings.name,
        "group_instance_id": settings.instance or None,
        "auto_offset_reset": "earliest",
        "auto_commit_interval_ms": settings.interval_ms,
        "metadata_max_age_ms": settings.interval_ms,
        "session_timeout_ms": settings.session_ms,
        "heartbeat_interval_ms": settings.interval_ms,
        "request_timeout_ms": settings.session_ms + 30_000,
    }


def keyword_subscription(settings: Settings) -> dict[str, Any]:
    wanted = settings.subscription
    return {"pattern": wanted} if wanted.startswith("^") else {"topics": [wanted]}
