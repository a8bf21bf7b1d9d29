"""Frozen dataclasses to JSON and back. Reading checks types and ignores unknown fields."""

from functools import cache
from typing import Annotated, Any, TypeVar, get_origin

from pydantic import FailFast, TypeAdapter, ValidationError

T = TypeVar("T")


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    # A frame has room for 80,000 wrong entries, and describing each would hold up the server for seconds.
    return TypeAdapter(Annotated[kind, FailFast()] if get_origin(kind) is list else kind)


def encode(value: object) -> bytes:
    kind: Any = type(value)
    return _adapter(kind).dump_json(value)


def decode(kind: type[T], data: bytes | str) -> T:
    """Raises ValueError if the data has another shape."""
    hashable: Any = kind
    try:
        value: T = _adapter(hashable).validate_json(data)
    except ValidationError as error:  # whose text quotes the data, secrets included
        problem = error.errors(include_input=False)[0]
        raise ValueError(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None
    return value
