"""The checker: follows a group's events in order, and raises at the first broken rule."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass


class Violation(AssertionError):
    pass


@dataclass(frozen=True)
class Event:
    """`line` is from a member, or one of the test's own two:

    exit                                 the member's process has ended
    committed TOPIC:PARTITION OFFSET     the broker has reported this commit
    """

    seconds: float
    member: str
    line: str

    def __str__(self) -> str:
        return f"{self.seconds:7.3f} {self.member}: {self.line}"


class History:
    def __init__(self) -> None:
        # Every event that gave or took a partition.
        self.moves: list[Event] = []
        self._owners: dict[str, str] = {}
        self._consumed: dict[str, set[int]] = defaultdict(set)
        self._committed: dict[str, int] = {}

    def apply(self, event: Event) -> None:
        match event.line.split():
            case ["assign", *partitions]:
                self._assign(event, partitions)
            case ["revoke", *partitions]:
                self._release(event, partitions)
            case ["exit"]:
                self._release(event, list(self._owners))
            case ["record", partition, offset]:
                self._consume(event, partition, int(offset))
            case ["committed", partition, offset]:
                if missing := self.missing({partition: int(offset)}):
                    raise Violation(f"{event}, but nobody consumed {missing}")
                self._committed[partition] = int(offset)
            case _:
                raise Violation(f"{event}, which is no event")

    def shares(self) -> dict[str, set[str]]:
        """The partitions of each member that has any."""
        shares = defaultdict(set)
        for partition, member in self._owners.items():
            shares[member].add(partition)
        return dict(shares)

    def is_shared_evenly(self, members: set[str], partitions: set[str]) -> bool:
        shares = self.shares()
        if set(shares) != members or set(self._owners) != partitions:
            return False
        sizes = [len(share) for share in shares.values()]
        return max(sizes) - min(sizes) <= 1

    def missing(self, ends: Mapping[str, int]) -> dict[str, list[int]]:
        """The offsets below `ends` that no member has consumed."""
        gaps = {p: sorted(set(range(end)) - self._consumed[p]) for p, end in ends.items()}
        return {partition: offsets for partition, offsets in gaps.items() if offsets}

    def _assign(self, event: Event, partitions: list[str]) -> None:
        for partition in partitions:
            if (owner := self._owners.setdefault(partition, event.member)) != event.member:
                raise Violation(f"{event}, but {owner} still owns {partition}")
        if partitions:
            self.moves.append(event)

    def _release(self, event: Event, partitions: list[str]) -> None:
        if owned := {p for p in partitions if self._owners.get(p) == event.member}:
            self.moves.append(event)
        for partition in owned:
            del self._owners[partition]

    def _consume(self, event: Event, partition: str, offset: int) -> None:
        if (owner := self._owners.get(partition, "nobody")) != event.member:
            raise Violation(f"{event}, but {owner} owns it")
        if offset < (committed := self._committed.get(partition, 0)):
            raise Violation(f"{event}, but the group had committed {committed}")
        self._consumed[partition].add(offset)
