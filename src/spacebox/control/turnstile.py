"""Limits on how many of something go on at a time."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from spacebox.model.errors import Code, SpaceError


class Turnstile:
    """Refuses at once what would exceed a count."""

    def __init__(self, most: int, what: str) -> None:
        self._most = most
        self._what = what
        self.held: Counter[str] = Counter()

    @contextmanager
    def take(self, holder: str) -> Iterator[None]:
        if self.held[holder] >= self._most:
            raise SpaceError(
                Code.RATE_LIMITED, f"the limit of {self._most} {self._what} is reached", retry_after=1
            )
        self.held[holder] += 1
        try:
            yield
        finally:
            self.held[holder] -= 1
            if not self.held[holder]:
                del self.held[holder]
