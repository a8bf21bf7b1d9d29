"""The operator's view of the warm pools, and the sizes that the worker is told."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from spacebox.control import changes, templates
from spacebox.control.fleet import TOPIC as FLEET
from spacebox.control.fleet import Fleet
from spacebox.host.settings import Settings
from spacebox.model import limits
from spacebox.model import pools as kinds
from spacebox.model.accounts import Caller
from spacebox.model.errors import SpaceError, excerpt, not_found, unmet
from spacebox.model.fleet import Mode, Worker
from spacebox.model.parcels import Kind
from spacebox.model.sandboxes import Sandbox
from spacebox.model.shapes import Resources, RuntimeName, Shape
from spacebox.model.templates import Defaults, parse_reference
from spacebox.store import pools
from spacebox.store.database import Database
from spacebox.store.pools import SizedPool
from spacebox.store.templates import SYSTEM, Entry
from spacebox.wire import pools as wire
from spacebox.wire.parcels import Require
from spacebox.wire.racing import within

log = logging.getLogger(__name__)

_TOPIC = "the pools"
_BASES_SECONDS = 2


@dataclass(frozen=True)
class Pool:
    template: str | None
    """None for an image."""
    slots: int | None
    """The operator's. None follows demand."""
    report: wire.PoolReport
    worker_id: str


class Pools:
    def __init__(self, settings: Settings, db: Database, view: Fleet, feed: changes.Changes) -> None:
        self._settings = settings
        self._db = db
        self._fleet = view
        self._changes = feed
        self._system: dict[str, str] = {}
        self._telling = asyncio.Lock()

    def realm_of(self, sandbox: Sandbox) -> str | None:
        """A build's steps are all different, and would only push out what others need."""
        if sandbox.build_id or sandbox.image is None:
            return None
        return self._realm(sandbox.org_id, sandbox.image.digest)

    def _realm(self, scope: str, digest: str) -> str:
        return SYSTEM if digest in self._system else scope

    def _shape(self, entry: Entry, runtime: RuntimeName | None, resources: Resources) -> Shape:
        """As a create would choose it."""
        runtime = self._fleet.runtime_for(runtime, self._settings.runtime_fallback)
        resources = resources.over((entry.defaults or Defaults()).resources)
        return Shape(runtime, resources.resolve(self._settings.default_size))

    def _wishes(self, db: Connection) -> Iterator[tuple[str, wire.Wish]]:
        """A later one wins over an earlier one of its kind."""
        self._system = pools.template_names(db, SYSTEM)
        wanted: list[tuple[str, str, Shape, int | None]] = []
        with suppress(SpaceError):
            if self._settings.pool_slots and (
                usual := templates.entry_of(db, SYSTEM, self._settings.template)
            ):
                wanted.append((SYSTEM, self._settings.template, self._shape(usual, None, Resources()), None))
        sized: list[SizedPool] = sorted(pools.all_sized(db), key=lambda each: each.slots)
        wanted += [(each.scope, each.reference, each.shape, each.slots) for each in sized]
        for scope, reference, shape, slots in wanted:
            with suppress(SpaceError):  # its tag is gone for now
                image = templates.resolve(db, scope, reference).image
                yield reference, wire.Wish(kinds.Kind(self._realm(scope, image.digest), shape, image), slots)

    async def _tell_one(self, worker: Worker, wishes: dict[str, tuple[str, wire.Wish]]) -> list[Pool]:
        runtimes = worker.offer.runtimes if worker.offer and worker.mode is Mode.OPEN else ()
        its, link = (
            tuple(wish for _, wish in wishes.values() if wish.kind.shape.runtime in runtimes),
            self._fleet.link(worker.id),
        )
        if layers := tuple({Kind.LAYER.of(digest) for wish in its for digest in wish.kind.image.layers}):
            with suppress(SpaceError):  # the pool then says what it lacks
                await link.tell(Require(layers))
        found = (
            (wishes.get(each.key), each) for each in (await link.ask(wire.Warm(its), wire.PoolReports)).pools
        )
        return [Pool(own and own[0], own and own[1].slots, each, worker.id) for own, each in found]

    async def _tell(self, workers: Sequence[Worker]) -> list[Pool]:
        """Fails only if no worker answers."""
        async with self._telling:
            wishes = await self._db.read(
                lambda db: {wish.kind.key: (name, wish) for name, wish in self._wishes(db)}
            )
            told = await asyncio.gather(
                *(self._tell_one(each, wishes) for each in workers), return_exceptions=True
            )
        for fault in (each for each in told if isinstance(each, BaseException)):
            if not (isinstance(fault, SpaceError) and any(isinstance(each, list) for each in told)):
                raise fault
        return [pool for each in told if isinstance(each, list) for pool in each]

    async def refresh(self, *worker_ids: str) -> None:
        """Call it whenever a worker has answered for the first time, before any create goes to it."""
        try:
            await self._tell([each for each in self._fleet.workers.values() if each.id in worker_ids])
        except SpaceError as error:  # the next worker is told as it answers
            log.warning("the pools keep their sizes for now: %s", error.message)

    def refresh_soon(self) -> None:
        self._changes.announce(_TOPIC)

    async def run(self) -> None:
        with self._changes.of(_TOPIC, FLEET) as changed:
            while not self._changes.closing:
                await self.refresh(
                    *self._fleet.followed.intersection(each.id for each in self._fleet.reachable())
                )
                await changes.wait(changed, 3600)

    async def bases(self, caller: Caller) -> list[wire.BaseReport]:
        """Those that the caller's creates can use, on one of the workers. None while that is away."""
        with suppress(SpaceError, TimeoutError):
            worker = self._fleet.link(self._fleet.for_building())
            found = await within(_BASES_SECONDS, worker.ask(wire.ListBases(), wire.BaseReports))
            return [each for each in found.bases if each.realm == self._realm(caller.org_id, each.digest)]
        return []

    async def all(self, caller: Caller) -> list[Pool]:
        caller.require_operator()
        found = await self._tell(self._fleet.reachable())
        realms = {SYSTEM, *(pool.report.realm for pool in found)}
        names = await self._db.read(lambda db: {realm: pools.template_names(db, realm) for realm in realms})

        def name_of(report: wire.PoolReport) -> str | None:
            name = names[report.realm].get(report.digest) or names[SYSTEM].get(report.digest)
            return name and f"{name}@{report.digest[:19]}"

        return [replace(pool, template=pool.template or name_of(pool.report)) for pool in found]

    async def size(
        self,
        caller: Caller,
        org_id: str | None,
        text: str,
        runtime: RuntimeName | None,
        resources: Resources,
        slots: int | None,
    ) -> None:
        """With no `slots`, it follows demand again."""
        caller.require_operator()
        resources.check(self._settings.largest_size)
        limits.check_range(slots or 0, 0, limits.POOL_SLOTS, "slots")
        wanted = parse_reference(text)

        def record(db: Connection) -> None:
            if (entry := templates.entry_of(db, org_id or caller.org_id, text)) is None:
                raise not_found(f"the template {excerpt(wanted.name)}")
            reference = f"{entry.name}:{wanted.tag}"
            if slots is not None or not wanted.tag:
                digest = templates.resolve(db, entry.scope, text).image.digest
                reference = reference if wanted.tag else f"{entry.name}@{digest}"
            pools.put(db, entry.id, reference, self._shape(entry, runtime, resources), slots)
            if len(pools.all_sized(db)) > limits.POOLS:
                raise unmet(f"at most {limits.POOLS} pools can have a size")

        await self._db.write(record)
