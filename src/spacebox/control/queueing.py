"""The line in which creates wait for room, one for each organization."""

import asyncio
import bisect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from spacebox.control import changes
from spacebox.model import times
from spacebox.model.errors import Code, SpaceError
from spacebox.model.sandboxes import Sandbox
from spacebox.store import operations
from spacebox.store.database import Database

# Those at the head start side by side, for as long as none of them finds that there is no room.
_AT_ONCE = 8
# The host's free memory and disk change with no notice.
_RETRY_SECONDS = 1.0


class Place:
    def __init__(self, line: list["Place"], sandbox_id: str, called: asyncio.Event) -> None:
        self.sandbox_id = sandbox_id
        self.called = called
        self._line = line
        self._starting = False

    @property
    def is_next(self) -> bool:
        for place in self._line[:_AT_ONCE]:
            if place is self or not place._starting:
                return place is self
        return False

    def mark(self, *, starting: bool) -> None:
        self._starting = starting
        if starting:
            _call_next(self._line)

    async def wait(self, seconds: float) -> None:
        await changes.wait(self.called, min(seconds, _RETRY_SECONDS) if self.is_next else seconds)


def _call_next(line: list[Place]) -> None:
    for place in line[:_AT_ONCE]:
        if place.is_next and not place._starting:
            place.called.set()


class Lines:
    def __init__(self, feed: changes.Changes) -> None:
        self._changes = feed
        self._lines: dict[str, list[Place]] = {}

    @contextmanager
    def join(self, org_id: str, sandbox_id: str) -> Iterator[Place]:
        """In the order of their ids, which is that of their creates, also after a restart."""
        line = self._lines.setdefault(org_id, [])
        with self._changes.of(sandbox_id) as called:
            place = Place(line, sandbox_id, called)
            bisect.insort(line, place, key=lambda each: each.sandbox_id)
            try:
                yield place
            finally:
                line.remove(place)
                _call_next(line)
                if not line:
                    del self._lines[org_id]

    def room_freed(self) -> None:
        for line in self._lines.values():
            _call_next(line)


async def wait_in_line(
    db: Database, sandbox: Sandbox, place: Place, cause: SpaceError | None
) -> SpaceError | None:
    """Returns None at the sandbox's turn, or else what ends it. With a `cause`, it has just had one."""
    seconds = sandbox.spec.queue_seconds or 0
    place.mark(starting=False)
    tried = cause is not None
    while tried or not place.is_next:
        pending = await db.read(partial(operations.all_open, sandbox_id=sandbox.id))
        if any(each.arguments.urgent for each in pending):
            return SpaceError(
                Code.CONFLICT, "the create was given up while it waited", {"reason": "canceled"}
            )
        if (left := seconds - (times.now() - sandbox.created_at).total_seconds()) <= 0:
            why = cause or SpaceError(Code.CAPACITY_UNAVAILABLE, "earlier creates were still waiting")
            message = f"there was no room within the queue_timeout of {seconds} s: {why.message}"
            return SpaceError(why.code, message, why.details | {"reason": "queue_timeout"})
        await place.wait(left)
        tried = False
    return None
