"""What time alone sets off: idle policies, lifetimes, periodic checkpoints, and the expiry of old rows."""

import asyncio
import logging
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from sqlalchemy import Connection

from spacebox.control.activity import Activity
from spacebox.control.agents import AgentLost, Agents
from spacebox.control.controller import Controller
from spacebox.model import occasions, schedule, times
from spacebox.model.audit import Actor, ActorKind
from spacebox.model.errors import SpaceError
from spacebox.model.idle import Source
from spacebox.model.operations import Arguments
from spacebox.model.sandboxes import Sandbox
from spacebox.model.snapshots import Retention
from spacebox.model.states import Action, State
from spacebox.store import expiry, operations, sandboxes
from spacebox.store.database import Database
from spacebox.wire.agent import UsageReply

log = logging.getLogger(__name__)

# No timeout is shorter, so a deadline that is set during a sleep never falls inside it.
_LONGEST_SLEEP = 1.0
# After a restart, clients that were streaming get this long to come back.
_GRACE_SECONDS = 3.0
_RETRY_SECONDS = 600
_DEADLINE_RETRY_SECONDS = 30
_EXPIRY_SECONDS = 600
_AT_ONCE = 100
_TRIES = 3
_LONGEST_DELAY = timedelta(minutes=10)
_MOMENT = timedelta(seconds=1)


def _take_due(db: Connection, count: int) -> list[Sandbox]:
    """Each is put off for a moment, so that one which is being looked into does not hide the next."""
    now = times.now()
    found = filter(None, (sandboxes.lock(db, each) for each in sandboxes.due(db, now, count)))
    return [sandboxes.update(db, sandbox, due_at=now + _MOMENT) for sandbox in found]


def _act(
    db: Connection, sandbox_id: str, activity: dict[Source, datetime], *, asked: bool, may_checkpoint: bool
) -> bool:
    """Whether it has queued an operation. Unless the guest has been `asked`, it is not taken for idle."""
    sandbox, now = sandboxes.lock(db, sandbox_id), times.now()
    if sandbox is None or (clocks := sandbox.clocks) is None:
        return False
    for source, moment in activity.items():
        clocks = clocks.used(source, moment)
    due, pending = (
        schedule.gravest(replace(sandbox, clocks=clocks).upcoming, now),
        operations.all_open(db, sandbox_id),
    )
    if due and due.reason == "max_lifetime":
        due = None if any(each.action is Action.DELETE for each in pending) else due
    elif pending or (due and due.idle_seconds and not asked):
        due = None
    if due and due.action is Action.CHECKPOINT and not may_checkpoint:
        due = None
    if due:
        arguments = Arguments(retention=Retention.PERIODIC, urgent=due.action is Action.DELETE)
        queued = operations.add(db, sandbox.org_id, due.action, sandbox_id, due.reason, now, arguments)
        occasions.do(f"{due.action}Sandbox", reason=due.reason, operation_id=queued.id)
        # So that an action which fails is tried again only after a while.
        if due.idle_seconds:
            clocks = replace(clocks, retry_at=now + timedelta(seconds=min(due.idle_seconds, _RETRY_SECONDS)))
        elif due.reason == schedule.DEADLINE:
            clocks = replace(clocks, retry_at=now + timedelta(seconds=_DEADLINE_RETRY_SECONDS))
        elif due.action is Action.CHECKPOINT:
            clocks = replace(clocks, checkpointed=now)
    following = next((each.moment for each in replace(sandbox, clocks=clocks).upcoming), None)
    sandboxes.update(
        db, sandbox, clocks=clocks, due_at=following and (following if following > now else now + _MOMENT)
    )
    return due is not None


class Timekeeper:
    def __init__(self, db: Database, controller: Controller, activity: Activity, agents: Agents) -> None:
        self._db = db
        self._controller = controller
        self._activity = activity
        self._agents = agents
        self._looking: set[str] = set()

    async def _usage(self, sandbox: Sandbox, due: schedule.Due) -> UsageReply | None:
        """What ends processes is not done after a single fault, nor at all while the worker is away."""
        for tries_left in range(_TRIES if due.action in (Action.STOP, Action.DELETE) else 1, 0, -1):
            try:
                return await self._agents.call(sandbox, "usage", UsageReply)
            except SpaceError as error:
                if isinstance(error, AgentLost) and error.by_worker:
                    raise
                await asyncio.sleep(tries_left - 1)
        return None

    async def _activity_of(self, sandbox: Sandbox, due: schedule.Due) -> dict[Source, datetime]:
        """An agent that does not answer shows none."""
        found, policy = {}, sandbox.spec.idle
        runs = sandbox.state is State.RUNNING
        if due.idle_seconds and policy and runs and (usage := await self._usage(sandbox, due)):
            found[Source.GUEST] = times.now() - timedelta(seconds=min(usage.process_idle, 2**32))
            if policy.counts_commands:
                found[Source.COMMAND] = times.now() - timedelta(seconds=min(usage.command_idle, 2**32))
        if await self._activity.is_streaming(sandbox.id):
            found[Source.COMMAND] = times.now()
        return found

    async def _look_into(self, sandbox: Sandbox) -> None:
        occasion = occasions.current()
        occasion.org_id, occasion.actor = sandbox.org_id, Actor(ActorKind.SYSTEM)
        try:
            due = schedule.gravest(sandbox.upcoming, times.now())
            if due and sandbox.is_cut_off and (due.idle_seconds or due.action is not Action.DELETE):
                return
            activity = await self._activity_of(sandbox, due) if due else {}
            # On gVisor a checkpoint would break a transfer off.
            free = (
                not due
                or not await self._agents.is_working(sandbox.id)
                or times.now() > due.moment + _LONGEST_DELAY
            )
            if await self._db.write(
                partial(
                    _act,
                    sandbox_id=sandbox.id,
                    activity=activity,
                    asked=bool(due and due.idle_seconds),
                    may_checkpoint=free,
                ),
                sandbox.id,
            ):
                self._controller.kick(sandbox.id)
        except SpaceError as error:
            log.warning("what is due for %s has to wait: %s", sandbox.id, error.message)
        finally:
            self._looking.remove(sandbox.id)

    async def run(self) -> None:
        await asyncio.sleep(_GRACE_SECONDS)
        async with asyncio.TaskGroup() as tasks:
            while True:
                seconds = _LONGEST_SLEEP
                try:
                    if moment := await self._db.read(sandboxes.next_due):
                        seconds = min(seconds, (moment - times.now()).total_seconds())
                    for sandbox in (
                        await self._db.write(partial(_take_due, count=_AT_ONCE), "what is due")
                        if seconds <= 0
                        else ()
                    ):
                        if sandbox.id not in self._looking:
                            self._looking.add(sandbox.id)
                            tasks.create_task(self._look_into(sandbox), context=occasions.apart(sandbox.id))
                except SpaceError as error:
                    log.warning("idle policies have to wait: %s", error.message)
                    seconds = _LONGEST_SLEEP
                await asyncio.sleep(seconds)


async def expire_rows(db: Database, audit_days: int) -> None:
    while True:
        try:
            while await db.write(partial(expiry.sweep, now=times.now(), audit_days=audit_days), "old rows"):
                pass
        except SpaceError as error:
            log.warning("old rows have to wait: %s", error.message)
        await asyncio.sleep(_EXPIRY_SECONDS)
