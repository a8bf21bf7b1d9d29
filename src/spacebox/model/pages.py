"""One page of a listing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Page(Generic[T]):
    items: Sequence[T]
    more: bool

    @classmethod
    def cut(cls, rows: Sequence[T], limit: int) -> "Page[T]":
        """From a query that asked for one row more than `limit`."""
        return cls(rows[:limit], len(rows) > limit)
