"""Replicas on one PostgreSQL: each has a lease, claims work under it, and talks to the others by NOTIFY."""

import asyncio
import itertools
import json
import logging
import math
import os
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial

from sqlalchemy import Connection

from spacebox.control import changes
from spacebox.control.peers import News, Peers, Question
from spacebox.model import times
from spacebox.model.errors import SpaceError
from spacebox.store import claims, signals
from spacebox.store.postgresql import Postgresql

log = logging.getLogger(__name__)

LEASE_SECONDS = 10
_BEAT_SECONDS, _FRESH_SECONDS, _RETRY_SECONDS = 1.0, 3.5, 0.5
# News that comes within this goes together.
_GATHER_SECONDS = 0.002
_MOST_WAITING = 100_000
_ABANDONED_AFTER, _ABANDONED_AT_ONCE = timedelta(seconds=2), 200
_ANSWER, _HELLO = "answer", "hello"

Message = tuple[str, str, str]
"""A topic, a text, and for a question or an answer the question's id."""


@dataclass
class _Asked:
    owing: set[str]
    answers: list[str] = field(default_factory=list)
    news: asyncio.Event = field(default_factory=asyncio.Event)


def _fits(message: Message) -> bool:
    """One that PostgreSQL refuses would hold up all the others."""
    return len(json.dumps(message)) < signals.PAYLOAD_BYTES - 101


def _payloads(sender: str, messages: list[Message]) -> Iterator[str]:
    batch, size = [json.dumps(sender)], 100
    for text in map(json.dumps, messages):
        if (size := size + len(text) + 1) > signals.PAYLOAD_BYTES:
            yield f"[{','.join(batch)}]"
            batch, size = batch[:1], 100 + len(text)
        batch.append(text)
    yield f"[{','.join(batch)}]"


class Replicas(Peers):
    shared = True

    def __init__(self, db: Postgresql, home_id: str, *, alone: bool = False) -> None:
        """Only one replica runs in a home, so its successor need not wait for its lease to end.

        That of a `serve` is `alone`: no other may use its database, so nobody is there to tell.
        """
        super().__init__()
        self.id = f"{home_id}-{self.id}"
        self._home_id = home_id
        self._db = db
        self._alone = alone
        self._ages: dict[str, float] = {}
        self._beat_at = -math.inf
        self._listening = self._judging = False
        self._outbox: list[Message] = []
        self._due = asyncio.Event()
        self._asked: dict[str, _Asked] = {}
        self._numbers = itertools.count()
        self._released: set[str] = set()
        self._taken_over: set[str] = set()
        """Kept for the next look, if it is not known whether the claims were committed."""
        self._tidy = asyncio.Event()
        self._tasks: asyncio.TaskGroup | None = None

    @property
    def everyone(self) -> tuple[str, ...]:
        return tuple({self.id, *self._ages})

    @property
    def is_connected(self) -> bool:
        return self._listening and time.monotonic() - self._beat_at < _FRESH_SECONDS

    def _fresh(self) -> set[str]:
        return {name for name, age in self._ages.items() if age < _FRESH_SECONDS} - {self.id}

    def _send(self, *messages: Message) -> None:
        if len(self._outbox) < _MOST_WAITING:  # else the database has long been away, which is a gap for all
            self._outbox += filter(_fits, messages)
        self._due.set()

    def tell(self, news: News, *texts: str) -> None:
        if not self._alone:
            self._send(*((news, text, "") for text in texts))

    async def ask(self, question: Question, text: str, seconds: float = 3) -> list[str]:
        if not (asked := _Asked(self._fresh())).owing:
            return []
        self._asked[name := f"{self.id} {next(self._numbers)}"] = asked
        self._send((question, text, name))
        deadline = time.monotonic() + seconds
        try:
            while asked.owing & self._fresh() and (left := deadline - time.monotonic()) > 0:
                await changes.wait(asked.news, min(left, _BEAT_SECONDS))
        finally:
            del self._asked[name]
        return asked.answers

    async def _answer(self, topic: str, text: str, name: str) -> None:
        answer = None
        try:
            answer = await self._answers[topic](text) if topic in self._answers else None
        except SpaceError as error:
            log.debug("no answer to %s: %s", topic, error.message)
        except Exception:
            log.exception("no answer to %s", topic)
        self._send((_ANSWER, answer or "", name))

    def _spread(self, topic: str, text: str = "") -> None:
        for hear in self._hearers.get(topic, ()):
            hear(text)

    def _hear(self, payload: str) -> None:
        sender, *messages = json.loads(payload)
        if sender == self.id:
            return
        self._ages[sender] = 0
        for topic, text, name in messages:
            if topic == _ANSWER:
                if asked := self._asked.get(name):
                    asked.owing.discard(sender)
                    asked.answers += filter(None, [text])
                    asked.news.set()
            elif name and self._tasks:
                self._tasks.create_task(self._answer(topic, text, name))
            else:  # behind the first step of an answer, which it may be about
                asyncio.get_running_loop().call_soon(self._spread, topic, text)

    def take_in(self, db: Connection, name: str) -> bool:
        return claims.take(db, name, self.id)

    def release_in(self, db: Connection, name: str) -> None:
        claims.release(db, name, self.id)

    async def _claim(self, name: str) -> bool:
        return await self._db.write(partial(self.take_in, name=name), name)

    def release(self, name: str) -> None:
        super().release(name)
        self._released.add(name)
        self._tidy.set()

    async def _keep_releasing(self) -> None:
        def record(db: Connection, name: str) -> None:
            if name not in self._held:  # else it has been taken again
                self.release_in(db, name)

        while True:
            await self._tidy.wait()
            self._tidy.clear()
            while self._released:
                name = self._released.pop()
                try:
                    await self._db.write(partial(record, name=name), name)
                except SpaceError:
                    self._released.add(name)
                    await asyncio.sleep(_RETRY_SECONDS)

    async def unclaimed(self, names: Collection[str]) -> set[str]:
        return set(names) - await self._db.read(partial(claims.taken, names=names)) if names else set()

    async def abandoned(self) -> set[str]:
        def take(db: Connection) -> None:
            before = times.now() - _ABANDONED_AFTER
            self._taken_over |= claims.take_abandoned(db, self.id, before, _ABANDONED_AT_ONCE)

        await self._db.write(take, self.id)
        found, self._taken_over = self._taken_over, set()
        return found

    async def join(self) -> None:
        def record(db: Connection) -> None:
            claims.remove_replicas(db, f"{self._home_id}-")
            claims.add_replica(db, self.id, times.now())

        await self._db.write(record)
        self._db.replica_id = self.id

    async def leave(self) -> None:
        with suppress(SpaceError):
            await self._db.write(partial(claims.remove_replicas, prefix=self.id))

    async def _keep_listening(self) -> None:
        def listening() -> None:
            self._listening = True
            self._send((_HELLO, "", ""))
            self._spread(News.GAP)

        while True:
            with suppress(SpaceError):
                async with signals.connect(self._db.url) as line:
                    await line.listen(listening, self._hear)
            self._listening = False
            await asyncio.sleep(_RETRY_SECONDS)

    async def _keep_sending(self) -> None:
        while True:
            with suppress(SpaceError):
                async with signals.connect(self._db.url) as line:
                    while True:
                        while count := len(self._outbox):
                            await line.notify(list(_payloads(self.id, self._outbox)))
                            del self._outbox[:count]
                        self._due.clear()
                        await self._due.wait()
                        await asyncio.sleep(_GATHER_SECONDS)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _beat(self, line: signals.Signals, may_judge: bool) -> None:
        now, ages = await line.beat(self.id)
        if self.id not in ages:
            log.error("this replica has lost its lease, and the others have its work; it starts again")
            os._exit(1)  # at once, since nothing that it is doing is its own any more
        gone, self._ages, self._beat_at = self._ages.keys() - ages.keys(), ages, time.monotonic()
        if gone:
            self._spread(News.GAP)
        if may_judge and max(ages.values()) > LEASE_SECONDS and self._tasks and not self._judging:
            self._judging = True
            self._tasks.create_task(self._end_leases(now - timedelta(seconds=LEASE_SECONDS)))

    async def _end_leases(self, unseen_since: datetime) -> None:
        """Beside the heartbeat, since it may have to wait for a transaction of the replica that has gone."""
        with suppress(SpaceError):
            await self._db.write(partial(claims.remove_replicas, prefix="", unseen_since=unseen_since))
        self._judging = False

    async def _keep_beating(self) -> None:
        while True:
            try:
                async with signals.connect(self._db.url) as line:
                    # After an outage of the database, the others get a whole lease's time to come back.
                    since = time.monotonic()
                    while True:
                        await self._beat(line, time.monotonic() - since > LEASE_SECONDS)
                        await asyncio.sleep(_BEAT_SECONDS)
            except SpaceError as error:
                log.debug("%s", error.message)
            await asyncio.sleep(_RETRY_SECONDS)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as self._tasks:
            for work in (self._keep_listening, self._keep_sending, self._keep_releasing, self._keep_beating):
                self._tasks.create_task(work())
