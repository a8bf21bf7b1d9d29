"""Rows to values. A table's columns are named after its value's fields."""

from collections.abc import Callable
from typing import Any, TypeVar

from sqlalchemy import Result

T = TypeVar("T")


def every(kind: Callable[..., T], result: Result[Any]) -> list[T]:
    return [kind(**row) for row in result.mappings()]


def first(kind: Callable[..., T], result: Result[Any]) -> T | None:
    return next(iter(every(kind, result)), None)
