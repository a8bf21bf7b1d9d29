"""The operator's view of the warm pools, and the sizes that the worker is told."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import Connection

from spacebox.control import templates
from spacebox.control.worker_link import WorkerLink
from spacebox.host.settings import Settings
from spacebox.model import limits
from spacebox.model.accounts import Caller
from spacebox.model.errors import SpaceError, excerpt, forbidden, not_found, unmet
from spacebox.model.pools import Kind
from spacebox.model.sandboxes import Sandbox
from spacebox.model.shapes import Resources, RuntimeName, Shape, choose_runtime
from spacebox.model.templates import Defaults, parse_reference
from spacebox.store import pools
from spacebox.store.database import Database
from spacebox.store.pools import SizedPool
from spacebox.store.templates import SYSTEM, Entry
from spacebox.wire import pools as wire
from spacebox.wire.racing import within
from spacebox.wire.worker import Description

log = logging.getLogger(__name__)

_BASES_SECONDS = 2


@dataclass(frozen=True)
class Pool:
    template: str | None
    """None for an image."""
    slots: int | None
    """The operator's. None follows demand."""
    report: wire.PoolReport


def _require_operator(caller: Caller) -> None:
    if not caller.operator:
        raise forbidden("only the operator can see or size the pools")


class Pools:
    def __init__(self, settings: Settings, db: Database, worker: WorkerLink) -> None:
        self._settings = settings
        self._db = db
        self._worker = worker
        self._host: Description | None = None
        self._system: dict[str, str] = {}
        self._due = asyncio.Event()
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
        if (host := self._host) is None:
            raise unmet("the worker has not answered yet")
        runtime = choose_runtime(runtime, host.runtimes, self._settings.runtime_fallback, host.lacking)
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
                if self._host and shape.runtime in self._host.runtimes:
                    yield reference, wire.Wish(Kind(self._realm(scope, image.digest), shape, image), slots)

    async def _tell(self) -> list[Pool]:
        async with self._telling:
            wishes = await self._db.read(
                lambda db: {wish.kind.key: (name, wish) for name, wish in self._wishes(db)}
            )
            reports = (
                await self._worker.ask(
                    wire.Warm(tuple(wish for _, wish in wishes.values())), wire.PoolReports
                )
            ).pools
        found = ((wishes.get(each.key), each) for each in reports)
        return [Pool(own[0], own[1].slots, each) if own else Pool(None, None, each) for own, each in found]

    async def follow(self, host: Description) -> None:
        """Call it whenever a worker has answered for the first time, before any create goes to it."""
        self._host = host
        await self._refresh()

    async def _refresh(self) -> None:
        try:
            await self._tell()
        except SpaceError as error:  # the next worker is told as it answers
            log.warning("the pools keep their sizes for now: %s", error.message)

    def refresh_soon(self) -> None:
        self._due.set()

    async def run(self) -> None:
        while True:
            await self._due.wait()
            self._due.clear()
            await self._refresh()

    async def bases(self, caller: Caller) -> list[wire.BaseReport]:
        """Those that the caller's creates can use. None while the worker is away."""
        with suppress(SpaceError, TimeoutError):
            found = await within(_BASES_SECONDS, self._worker.ask(wire.ListBases(), wire.BaseReports))
            return [each for each in found.bases if each.realm == self._realm(caller.org_id, each.digest)]
        return []

    async def all(self, caller: Caller) -> list[Pool]:
        _require_operator(caller)
        found = await self._tell()
        realms = {pool.report.realm for pool in found}
        names = await self._db.read(lambda db: {realm: pools.template_names(db, realm) for realm in realms})

        def name_of(report: wire.PoolReport) -> str | None:
            name = names[report.realm].get(report.digest)
            return name and f"{name}@{report.digest[:19]}"

        return [Pool(pool.template or name_of(pool.report), pool.slots, pool.report) for pool in found]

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
        _require_operator(caller)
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
