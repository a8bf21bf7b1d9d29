"""What time alone sets off: idle policies, and the expiry of old rows."""

import asyncio
import logging
from datetime import datetime
from functools import partial

from sqlalchemy import Connection

from spacebox.control.activity import Activity, idle_deadline
from spacebox.control.controller import Controller
from spacebox.model import times
from spacebox.model.errors import SpaceError
from spacebox.store import expiry, operations, sandboxes
from spacebox.store.database import Database

log = logging.getLogger(__name__)

# No idle timeout is shorter, so a deadline that is set during a sleep never falls inside it.
_LONGEST_SLEEP = 1.0
# After a restart, clients that were streaming get this long to come back.
_GRACE_SECONDS = 3.0
_EXPIRY_SECONDS = 600
_BATCH = 100


def _act_on_idle(db: Connection, streaming: set[str]) -> list[str]:
    now, queued = times.now(), []
    for sandbox_id in sandboxes.idle_since(db, now, _BATCH):
        sandbox = sandboxes.lock(db, sandbox_id)
        if sandbox is None or sandbox.spec.idle is None:
            continue
        # The deadline moves on either way, so an action that fails is tried again a period later.
        sandboxes.update(db, sandbox, idle_deadline=idle_deadline(sandbox, sandbox.state, now))
        if sandbox_id not in streaming and operations.newest_open(db, sandbox_id) is None:
            operations.add(db, sandbox.org_id, sandbox.spec.idle.action, sandbox_id, "idle", now)
            queued.append(sandbox_id)
    return queued


async def enforce_idle_policies(db: Database, controller: Controller, activity: Activity) -> None:
    await asyncio.sleep(_GRACE_SECONDS)
    while True:
        due: datetime | None = None
        try:
            due = await db.read(sandboxes.next_idle_deadline)
            if due and due <= times.now():
                for sandbox_id in await db.write(partial(_act_on_idle, streaming=activity.streaming())):
                    controller.kick(sandbox_id)
        except SpaceError as error:
            log.warning("idle policies have to wait: %s", error.message)
            due = None
        await asyncio.sleep(
            min(_LONGEST_SLEEP, (due - times.now()).total_seconds()) if due else _LONGEST_SLEEP
        )


async def expire_rows(db: Database) -> None:
    while True:
        try:
            while await db.write(partial(expiry.sweep, now=times.now())):
                pass
        except SpaceError as error:
            log.warning("old rows have to wait: %s", error.message)
        await asyncio.sleep(_EXPIRY_SECONDS)
