"""Wakes whoever waits for a sandbox or an operation to change."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


class Changes:
    def __init__(self, tell: Callable[..., None] = lambda *_: None) -> None:
        """`tell` passes announcements on to the other replicas."""
        self._tell = tell
        self._waiters: dict[str, set[asyncio.Event]] = {}
        self.closing = False
        """The server is stopping, so streams end and their clients reconnect."""

    def announce(self, *ids: str) -> None:
        self.wake(*ids)
        self._tell(*ids)

    def wake_all(self, _: str = "") -> None:
        self.wake(*self._waiters)

    def wake(self, *ids: str) -> None:
        """In this replica alone."""
        for changed in ids:
            for event in self._waiters.get(changed, ()):
                event.set()

    def close(self) -> None:
        self.closing = True
        self.wake_all()

    @contextmanager
    def of(self, *ids: str) -> Iterator[asyncio.Event]:
        """Enter it before reading the resource, or a change in between would be missed."""
        event = asyncio.Event()
        for resource_id in ids:
            self._waiters.setdefault(resource_id, set()).add(event)
        try:
            yield event
        finally:
            for resource_id in ids:
                self._waiters[resource_id].remove(event)
                if not self._waiters[resource_id]:
                    del self._waiters[resource_id]


async def wait(event: asyncio.Event, seconds: float) -> bool:
    """Whether it was set in time. Leaves it clear."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    happened = event.is_set()
    event.clear()
    return happened
