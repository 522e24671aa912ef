"""One interface over four transactional producers."""

from dataclasses import asdict, dataclass
from typing import Literal

Step = Literal["init", "begin", "send", "advance", "commit", "abort"]


class Refused(Exception):
    """The error of a step, in the client's words."""


@dataclass(frozen=True)
class Settings:
    address: str
    # Of the transactional id, of the topic that it writes to, and of its group.
    name: str
    # The topic whose partition 0 the group reads.
    source: str
    timeout_ms: int


class Producer:
    """Each step returns once the broker has answered, or raises `Refused`.

    | Step          | What it does                                                    |
    |---------------|-----------------------------------------------------------------|
    | init          | Takes the transactional id over                                 |
    | begin         | Begins a transaction                                            |
    | send          | Writes `value` to the partition `number`                        |
    | advance       | Makes `number` the group's offset, as a part of the transaction |
    | commit, abort | Ends the transaction                                            |
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def step(self, step: Step, number: int = 0, value: str = "") -> None:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def _request(self, step: str, number: int = 0, value: str = "") -> dict[str, object]:
        """A step, for a client in another process."""
        return asdict(self.settings) | {"step": step, "number": number, "value": value}
