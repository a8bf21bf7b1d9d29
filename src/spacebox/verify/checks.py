"""What a check is, and how it ends."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spacebox.verify.stage import Stage

Trial = Callable[["Stage"], str]
"""It returns what it has seen. Its docstring is the promise."""


class Breach(Exception):
    pass


class NotRun(Exception):
    pass


def require(holds: object, breach: str) -> None:
    if not holds:
        raise Breach(breach)


def eventually(holds: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not holds():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


@dataclass(frozen=True)
class Check:
    trial: Trial

    @property
    def group(self) -> str:
        return self.trial.__module__.rpartition(".")[2]

    @property
    def name(self) -> str:
        return f"{self.group}.{self.trial.__name__}"

    @property
    def promise(self) -> str:
        return " ".join((self.trial.__doc__ or "").split())
