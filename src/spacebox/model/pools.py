"""How a sandbox gets its instance, and how many instances are kept ready."""

import hashlib
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from spacebox.model.shapes import Shape
from spacebox.model.templates import Image

PHASES = ("queue", "instance", "policy", "bind", "hook", "apps", "total")
DEMAND_SECONDS = 3600
_PEAK_SECONDS = 600
_BURST_SECONDS = 5


class StartPath(StrEnum):
    POOL = "pool"
    SNAPSHOT = "snapshot"
    COLD = "cold"


@dataclass(frozen=True)
class Started:
    path: StartPath
    milliseconds: dict[str, float]
    """By phase, in their order."""


@dataclass(frozen=True)
class Kind:
    """What the sandboxes have in common that one base snapshot and one pool can serve."""

    realm: str
    """Their organization, or empty for a system template. Copies share what apps have drawn at random."""
    shape: Shape
    image: Image

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(repr((self.realm, self.shape, self.image.digest)).encode()).hexdigest()[:32]


def demand(creates: Sequence[float], now: float) -> int:
    """The slots that would have served the largest recent burst. `creates` are times, in their order."""
    if not creates or creates[-1] < now - DEMAND_SECONDS:
        return 0
    recent = [moment for moment in creates if moment >= now - _PEAK_SECONDS]
    bursts = (bisect_right(recent, moment + _BURST_SECONDS) - at for at, moment in enumerate(recent))
    return max(bursts, default=1)


def share(slots: int, wanted: Mapping[str, int]) -> dict[str, int]:
    """One at a time and in turn, so that a busy pool leaves a quiet one its slot."""
    given = dict.fromkeys(wanted, 0)
    while slots and (short := [key for key in wanted if given[key] < wanted[key]]):
        for key in short[:slots]:
            given[key] += 1
            slots -= 1
    return given
