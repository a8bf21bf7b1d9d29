"""Has the worker make a built-in template at its first use."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Sequence
from functools import partial

from spacebox.control import changes, templates
from spacebox.control.fleet import Fleet
from spacebox.control.shipping import Shipping
from spacebox.control.worker_link import WorkerAway
from spacebox.host.settings import Settings
from spacebox.model import built_ins
from spacebox.model.errors import SpaceError
from spacebox.model.fleet import LOCAL
from spacebox.model.parcels import Kind
from spacebox.store.database import Database
from spacebox.wire import worker as wire

log = logging.getLogger(__name__)

_RETRY_SECONDS = 120


class BuiltIns:
    """The work goes on if whoever asked for it leaves."""

    def __init__(
        self, settings: Settings, db: Database, view: Fleet, shipping: Shipping, feed: changes.Changes
    ) -> None:
        self._settings = settings
        self._db = db
        self._fleet = view
        self._shipping = shipping
        self._changes = feed
        self._asked: asyncio.Queue[str] = asyncio.Queue(len(built_ins.ON_DEMAND))
        self._outcomes: dict[str, list[SpaceError | None]] = {}
        self._failed_at: dict[str, float] = {}

    async def require(self, scope: str, reference: str, say: Callable[[str], object] = bool) -> None:
        """Returns at once for any other template."""
        if reference.removesuffix(":latest") not in built_ins.ON_DEMAND:
            return
        if not (name := await self._db.read(lambda db: templates.unbuilt(db, scope, reference))):
            return
        say(built_ins.wait_for(name))
        name = built_ins.ON_DEMAND[name]
        if (
            name not in self._outcomes
            or self._failed_at.get(name, math.inf) < time.monotonic() - _RETRY_SECONDS
        ):
            self._failed_at.pop(name, None)
            self._outcomes[name] = []
            self._asked.put_nowait(name)
        outcome = self._outcomes[name]
        with self._changes.of(name) as changed:
            while not outcome:
                if self._changes.closing:
                    raise WorkerAway(ConnectionAbortedError("the server is stopping"))
                await changes.wait(changed, 60)
        if outcome[0]:
            raise outcome[0]

    async def publish(self, worker_id: str, offered: Sequence[wire.SystemTemplate]) -> None:
        """Each worker's set-up makes its own. A fleet takes the newest, and once that has been stored."""
        if worker_id != LOCAL:
            offered = await self._db.read(
                lambda db: [each for each in offered if templates.is_news(db, each)]
            )
            for each in offered:
                await self._db.write(partial(templates.note_layers, template=each))
                for digest in each.release.image.layers:
                    await self._shipping.store(Kind.LAYER.of(digest), worker_id)
        if offered:
            largest = self._settings.largest_size
            await self._db.write(partial(templates.publish_built_in, offered=offered, largest=largest))

    async def run(self) -> None:
        while True:
            name, fault = await self._asked.get(), None
            try:
                worker = self._fleet.link(self._fleet.for_building())
                await self.publish(worker.id, [await worker.ask(wire.Provide(name), wire.SystemTemplate)])
            except SpaceError as error:
                log.warning("%s", (fault := error).message)
            self._outcomes[name].append(fault)
            if fault is None or isinstance(fault, WorkerAway):
                del self._outcomes[name]
            else:
                self._failed_at[name] = time.monotonic()
            self._changes.wake(name)
