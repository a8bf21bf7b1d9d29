"""How a setting is declared."""

from collections.abc import Callable
from dataclasses import field
from typing import TypeVar

T = TypeVar("T")


def setting(default: T, parse: Callable[[str], T], meaning: str, *, secret: bool = False) -> T:
    metadata = {"parse": parse, "meaning": meaning, "secret": secret}
    return field(default=default, metadata=metadata, repr=not secret)
