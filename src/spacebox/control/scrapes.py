"""Each role's metrics. Control fetches a worker's and a gateway's, so those listen on no further port."""

from sqlalchemy import Connection

import spacebox
from spacebox.control import meters
from spacebox.control.fleet import Fleet
from spacebox.control.worker_link import WorkerLink
from spacebox.model import times
from spacebox.model.errors import SpaceError, excerpt, not_found
from spacebox.model.fleet import Mode
from spacebox.model.states import State
from spacebox.store import approvals, operations, sandboxes, webhooks
from spacebox.store.database import Database
from spacebox.wire import gateway
from spacebox.wire import worker as wire
from spacebox.wire.metrics import Family, exposition

_GATEWAY_SECONDS = 5


def _stored(db: Connection) -> list[Family]:
    """The same on every replica."""
    counts, (waiting, oldest) = sandboxes.count_by_state(db, None), operations.backlog(db)
    by_state: dict[tuple[str, ...], float] = {
        (each,): counts.get(each, 0) for each in State if each is not State.DELETED
    }
    age = (times.now() - oldest).total_seconds() if oldest else 0
    return [
        Family("sandboxes", "Of all organizations.", by_state, ("state",)),
        Family("open_operations", "Queued or under way.", waiting),
        Family("oldest_open_operation_seconds", "Its age.", age),
        Family("pending_approvals", "Those that wait for a person.", approvals.count_pending(db)),
        Family("waiting_webhook_messages", "Neither delivered nor given up.", webhooks.count_waiting(db)),
    ]


class Scrapes:
    def __init__(self, db: Database, view: Fleet) -> None:
        self._db = db
        self._fleet = view

    @property
    def workers(self) -> list[str]:
        return sorted(self._fleet.workers)

    async def control(self) -> bytes:
        try:
            stored = await self._db.read(_stored)
        except SpaceError:
            stored = []
        states = [each.mode if each.reachable else "unreachable" for each in self._fleet.workers.values()]
        workers: dict[tuple[str, ...], float] = {
            (state,): states.count(state) for state in (*Mode, "unreachable")
        }
        own = [
            Family("build_info", "Always 1.", {(spacebox.__version__,): 1}, ("version",)),
            Family("store_up", "Whether the database has answered this scrape.", int(bool(stored))),
            Family("workers", "Those that have joined.", workers, ("state",)),
        ]
        return exposition([*own, *stored], meters.REGISTRY.collect())

    def _link(self, name: str) -> WorkerLink:
        if name not in self._fleet.workers:
            raise not_found(f"the worker {excerpt(name)}")
        return self._fleet.link(name)

    async def worker(self, name: str) -> bytes:
        return (await self._link(name).ask(wire.Scrape(), wire.Exposition)).text.encode()

    async def gateway(self, name: str) -> bytes:
        return await self._link(name).ask_gateway(gateway.Scrape(), _GATEWAY_SECONDS)
