"""Finds the exits of commands that no client follows, for the webhooks that are to hear of them."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from datetime import timedelta
from functools import partial

from sqlalchemy import Connection

from spacebox.control.agents import Agents, UnknownProcess
from spacebox.control.peers import Peers
from spacebox.model import limits, times
from spacebox.model.commands import Exit, ExitStatus
from spacebox.model.errors import SpaceError
from spacebox.model.sessions import Session
from spacebox.model.states import State
from spacebox.model.webhooks import Topic
from spacebox.store import sandboxes, sessions, webhooks
from spacebox.store.database import Database
from spacebox.wire.agent import ListReply, ProcessReply

_LOOK_SECONDS = 2
_AT_ONCE = 32
_PER_ORGANIZATION = 10_000
# A start that the store has recorded may still be on its way to the agent for this long.
_START = timedelta(seconds=30)


def _unfinished(db: Connection) -> dict[str, list[Session]]:
    """By sandbox."""
    hooks = sorted(webhooks.subscribers(db, Topic.COMMAND_EXITED), key=lambda each: each.id, reverse=True)
    found = defaultdict(list)
    for org_id, since in {each.org_id: each.created_at for each in hooks}.items():
        for session in sessions.unfinished(db, org_id, since, _PER_ORGANIZATION):
            found[session.sandbox_id].append(session)
    return found


class Exits:
    """Its calls are no use of a sandbox, and wake none."""

    def __init__(self, db: Database, agents: Agents, peers: Peers) -> None:
        self._db = db
        self._agents = agents
        self._peers = peers
        self._looking: set[str] = set()
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def _ask(self, sandbox_id: str, unfinished: list[Session]) -> None:
        sandbox = await self._db.read(partial(sandboxes.get, sandbox_id=sandbox_id))
        if sandbox is None or sandbox.state is not State.RUNNING:
            return
        listed = await self._agents.call(sandbox, "list", ListReply, after="", limit=limits.PAGE_ITEMS)
        running = {each.id for each in listed.processes}
        for session in (each for each in unfinished if each.id not in running):
            try:
                exit = (await self._agents.call(sandbox, "get", ProcessReply, id=session.id)).value().exit
            except UnknownProcess:
                old = session.started_at and session.started_at < times.now() - _START
                exit = Exit(ExitStatus.UNKNOWN, 1, times.now()) if old else None
            if exit:
                await self._db.write(partial(sessions.mark_ended, session=session, exit=exit), sandbox_id)

    async def _look_into(self, sandbox_id: str, unfinished: list[Session]) -> None:
        with suppress(SpaceError, TimeoutError):
            async with self._turns, asyncio.timeout(2 * _LOOK_SECONDS):  # an agent may be slow on purpose
                await self._ask(sandbox_id, unfinished)
        self._looking.remove(sandbox_id)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                await asyncio.sleep(_LOOK_SECONDS)
                with suppress(SpaceError):
                    everyone = sorted(self._peers.everyone)
                    for sandbox_id, unfinished in (await self._db.read(_unfinished)).items():
                        ours = everyone[int(sandbox_id[-4:], 16) % len(everyone)] == self._peers.id
                        if ours and sandbox_id not in self._looking:
                            self._looking.add(sandbox_id)
                            tasks.create_task(self._look_into(sandbox_id, unfinished))
