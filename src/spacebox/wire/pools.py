"""Control's call on a worker's warm pools."""

from dataclasses import dataclass
from typing import Literal

from spacebox.model.pools import Kind


@dataclass(frozen=True)
class Wish:
    kind: Kind
    slots: int | None
    """None follows demand, and keeps one slot without any."""


@dataclass(frozen=True)
class Warm:
    """Answered with PoolReports. The wishes replace all earlier ones."""

    wishes: tuple[Wish, ...]
    call: Literal["warm"] = "warm"


@dataclass(frozen=True)
class PoolReport:
    kind: Kind
    wanted: int
    ready: int
    hits: int
    misses: int
    base_bytes: int | None
    problem: str | None


@dataclass(frozen=True)
class PoolReports:
    pools: tuple[PoolReport, ...]
