"""Frozen dataclasses to JSON and back. Reading checks types and ignores unknown fields."""

from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter

T = TypeVar("T")


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def encode(value: object) -> bytes:
    kind: Any = type(value)
    return _adapter(kind).dump_json(value)


def decode(kind: type[T], data: bytes | str) -> T:
    """Raises ValueError if the data has another shape."""
    hashable: Any = kind
    value: T = _adapter(hashable).validate_json(data)
    return value
