"""A replica's dealings with the others. On SQLite there are none, and this is all."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager
from enum import StrEnum

from sqlalchemy import Connection

Answer = Callable[[str], Awaitable[str | None]]


class News(StrEnum):
    CHANGED = "changed"
    REVOKED = "revoked"
    HANG_UP = "hang up"
    MOVING_ON = "moving on"
    GAP = "gap"
    """Never sent: some news may have been missed, or a replica has gone."""


class Question(StrEnum):
    STARTS = "starts"
    STAND_STILL = "stand still"
    STREAMING = "streaming"
    WORKING = "working"
    ATTACHED = "attached"
    DISMISS = "dismiss"
    EGRESS = "egress"


class Peers:
    shared = False

    def __init__(self) -> None:
        self.id = secrets.token_hex(8)
        self._held: set[str] = set()
        self._hearers: dict[str, list[Callable[[str], object]]] = {}
        self._answers: dict[str, Answer] = {}

    @property
    def everyone(self) -> tuple[str, ...]:
        """Those that have a lease, this one included."""
        return (self.id,)

    @property
    def is_connected(self) -> bool:
        return True

    def on(self, news: News, hear: Callable[[str], object]) -> None:
        self._hearers.setdefault(news, []).append(hear)

    def answer(self, question: Question, answer: Answer) -> None:
        self._answers[question] = answer

    def tell(self, news: News, *texts: str) -> None:
        """The others."""

    async def ask(self, question: Question, text: str, seconds: float = 3) -> list[str]:
        """The others' answers, as far as they come in time and are not empty."""
        return []

    def take_in(self, db: Connection, name: str) -> bool:
        """A claim, in a transaction that is about `name`. Also true if this replica has it already."""
        return True

    def release_in(self, db: Connection, name: str) -> None:
        pass

    async def _claim(self, name: str) -> bool:
        return True

    async def take(self, name: str) -> bool:
        """False if anybody has it, in this replica too."""
        if name in self._held:
            return False
        self._held.add(name)
        try:
            if await self._claim(name):
                return True
        except BaseException:
            self.release(name)
            raise
        self._held.remove(name)
        return False

    def release(self, name: str) -> None:
        self._held.discard(name)

    @asynccontextmanager
    async def holding(self, name: str) -> AsyncIterator[bool]:
        taken = await self.take(name)
        try:
            yield taken
        finally:
            if taken:
                self.release(name)

    async def unclaimed(self, names: Collection[str]) -> set[str]:
        return set(names) - self._held

    async def abandoned(self) -> set[str]:
        """Claims the sandboxes whose operations nobody carries out."""
        return set()

    async def join(self) -> None:
        """Before anything is claimed."""

    async def leave(self) -> None:
        pass

    async def run(self) -> None:
        await asyncio.Event().wait()
