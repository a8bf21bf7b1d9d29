"""Control's calls on a worker's warm pools and base snapshots."""

from dataclasses import dataclass
from typing import Literal

from spacebox.model.pools import Kind
from spacebox.model.shapes import Shape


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
    key: str
    realm: str
    shape: Shape
    digest: str
    wanted: int
    ready: int
    hits: int
    misses: int
    base_bytes: int | None
    problem: str | None


@dataclass(frozen=True)
class PoolReports:
    pools: tuple[PoolReport, ...]


@dataclass(frozen=True)
class ListBases:
    """Answered with BaseReports."""

    call: Literal["list_bases"] = "list_bases"


@dataclass(frozen=True)
class BaseReport:
    realm: str
    shape: Shape
    digest: str
    size_bytes: int
    checksum: str


@dataclass(frozen=True)
class BaseReports:
    bases: tuple[BaseReport, ...]


Call = Warm | ListBases
