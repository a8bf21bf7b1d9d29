"""Moves sandboxes off a worker, each by a suspend and a wake."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from functools import partial

from sqlalchemy import Connection

from spacebox.control.fleet import Fleet
from spacebox.control.placement.placer import Placer
from spacebox.control.shipping import Shipping
from spacebox.model import states, times
from spacebox.model.errors import SpaceError
from spacebox.model.fleet import Mode
from spacebox.model.operations import Arguments
from spacebox.model.states import Action, State
from spacebox.store import operations, sandboxes
from spacebox.store.database import Database

log = logging.getLogger(__name__)

_AT_ONCE = 4
_LOOK_SECONDS, _AGAIN_SECONDS = 0.5, 30


def relocate(db: Connection, sandbox_id: str, reason: str) -> bool:
    """One that has volumes is only suspended. False if it is not the time."""
    sandbox, now = sandboxes.lock(db, sandbox_id), times.now()
    if sandbox is None or sandbox.state not in states.ALIVE or sandbox.unreachable or sandbox.build_id:
        return False
    if operations.newest_open(db, sandbox_id):
        return False
    term = max(1, math.ceil((sandbox.deadline - now).total_seconds())) if sandbox.deadline else None
    steps = [Action.SUSPEND]
    if not sandbox.spec.mounts:
        steps += [Action.WAKE, Action.PAUSE] if sandbox.state is State.PAUSED else [Action.WAKE]
    for action in steps:
        arguments = Arguments(term=term, moving=True) if action is Action.WAKE else None
        operations.add(db, sandbox.org_id, action, sandbox_id, reason, now, arguments)
    return True


class Drain:
    """Nothing is suspended unless another worker could take it, and the blob store answers."""

    def __init__(
        self,
        db: Database,
        view: Fleet,
        placer: Placer,
        shipping: Shipping,
        kick: Callable[[str], None],
        worker_id: str,
    ) -> None:
        self._db = db
        self._fleet = view
        self._placer = placer
        self._shipping = shipping
        self._kick = kick
        self._worker_id = worker_id
        self._tried: dict[str, float] = {}

    def _next(self, db: Connection) -> list[str]:
        here, long_ago = sandboxes.depending_on(db, self._worker_id), time.monotonic() - _AGAIN_SECONDS
        alive = [each for each in here if each.state in states.ALIVE and not each.build_id]
        under_way = sum(each.id in self._tried for each in here if each.state not in states.ALIVE)
        due = (each for each in alive if self._tried.get(each.id, -math.inf) < long_ago)
        movable = [each.id for each in due if each.spec.mounts or self._placer.others_for(db, each)]
        return movable[: max(0, _AT_ONCE - under_way)]

    async def _step(self) -> None:
        if due := await self._db.read(self._next):
            await self._shipping.probe()
        for sandbox_id in due:
            move = partial(relocate, sandbox_id=sandbox_id, reason="its worker is being drained")
            if await self._db.write(move, sandbox_id):
                self._tried[sandbox_id] = time.monotonic()
                self._kick(sandbox_id)

    async def run(self) -> None:
        while True:
            worker = self._fleet.workers.get(self._worker_id)
            try:
                if worker and worker.reachable and worker.mode is Mode.DRAINING:
                    await self._step()
                else:
                    self._tried.clear()
            except SpaceError as error:
                log.warning("the drain of %s has to wait: %s", self._worker_id, error.message)
            await asyncio.sleep(_LOOK_SECONDS)
