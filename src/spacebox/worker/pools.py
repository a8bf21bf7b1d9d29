"""Warm pools: instances that are restored ahead of a create, and frozen until one claims them."""

import asyncio
import logging
import os
import time
from collections import Counter, deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from spacebox.host.settings import Settings
from spacebox.model import limits, pools
from spacebox.model.errors import Code, SpaceError
from spacebox.model.pools import Kind
from spacebox.wire import pools as wire
from spacebox.wire.racing import within
from spacebox.worker.bases import Bases
from spacebox.worker.installed import Installed
from spacebox.worker.instances import Instances
from spacebox.worker.records import Build, Instance

log = logging.getLogger(__name__)

_LOOK_SECONDS = 1.0
_REFILLS = max(1, (os.cpu_count() or 1) // 2)
# A create is followed by its first command, which on a small host a refill would get in the way of.
_QUIET_SECONDS = 0.15 if _REFILLS == 1 else 0
_AFTER_FAULT_SECONDS = 300
_AFTER_SHORTAGE_SECONDS = 10
_SHORT = "the host is short of memory or disk"


@dataclass
class _Pool:
    kind: Kind
    creates: deque[float] = field(default_factory=lambda: deque(maxlen=limits.POOL_SLOTS))
    slots: deque[Instance] = field(default_factory=deque)
    wish: wire.Wish | None = None
    wanted: int = 0
    under_way: int = 0
    making_base: bool = False
    hits: int = 0
    misses: int = 0
    problem: str | None = None
    tried_at: float = 0
    retry_at: float = 0

    @property
    def last_use(self) -> float:
        return self.creates[-1] if self.creates else 0


class Pools:
    """An instance leaves a pool once, and never comes back."""

    def __init__(self, settings: Settings, instances: Instances, installed: Installed, fills: bool) -> None:
        """Unless it `fills`, it only uses the base snapshots that are there."""
        self._instances = instances
        self._bases = Bases(settings, instances, installed)
        self._fills = fills and settings.base_snapshots_mib > 0
        self._by_demand = settings.pool_slots
        self._pools: dict[str, _Pool] = {}
        self._working: list[Kind] = []
        self._surplus: list[Instance] = []
        self._starts = 0
        self._quiet_at = self._short_until = 0.0
        self._changed = asyncio.Event()
        self._destroying = asyncio.Lock()
        self._barred: dict[str, float] = {}

    def _pool(self, kind: Kind) -> _Pool:
        if kind.key not in self._pools:
            unwished = [each for each in self._pools.values() if not each.wish]
            if len(unwished) >= limits.POOLS:
                self._close(min(unwished, key=lambda each: each.last_use))
            self._pools[kind.key] = _Pool(kind)
        return self._pools[kind.key]

    def _empty(self, pool: _Pool, keep: int = 0) -> None:
        while len(pool.slots) > keep:
            self._surplus.append(pool.slots.pop())
            self._changed.set()

    def _close(self, pool: _Pool) -> None:
        self._empty(pool)
        pool.wanted = 0
        del self._pools[pool.kind.key]

    async def _destroy_surplus(self) -> None:
        async with self._destroying:
            while self._surplus:
                await self._instances.destroy(self._surplus.pop())

    @contextmanager
    def giving_way(self) -> Iterator[None]:
        """Around every start that somebody waits for."""
        self._starts += 1
        try:
            yield
        finally:
            self._starts -= 1
            self._quiet_at = time.monotonic() + _QUIET_SECONDS
            self._changed.set()

    async def take(self, kind: Kind) -> Instance | None:
        """A frozen slot, or else a restore of the base snapshot. Raises OSError if that is no good."""
        pool = self._pool(kind)
        pool.creates.append(time.monotonic())
        while pool.slots:
            if self._instances.runtime(pool.slots[0]).main_pid(pool.slots[0]):
                self._instances.admit(pool.slots[0])
                pool.hits += 1
                return pool.slots.popleft()
            self._surplus.append(pool.slots.popleft())
        pool.misses += 1
        return await self._bases.restore(kind, spare=False) if await self._bases.is_current(kind) else None

    async def distrust(self, kind: Kind, cause: OSError) -> None:
        """An instance of that kind has failed, so all that came from its base is made again."""
        log.warning("a warm start from %s has failed: %s", kind.image.digest, cause)
        if pool := self._pools.get(kind.key):
            self._empty(pool)
            pool.problem, pool.retry_at = str(cause), time.monotonic() + _AFTER_SHORTAGE_SECONDS
        await self._bases.remove(kind)

    async def give_up(self, *, bases_too: bool = False) -> None:
        self._short_until = time.monotonic() + _AFTER_SHORTAGE_SECONDS
        for pool in self._pools.values():
            self._empty(pool)
        await self._destroy_surplus()
        if bases_too:
            await self._bases.keep_only(())

    async def keep_only(self, digests: Collection[str]) -> None:
        """Of images. Nothing stays in memory or on disk of one that has been deleted."""
        for pool in list(self._pools.values()):
            if pool.kind.image.digest not in digests:
                self._close(pool)
        await self._destroy_surplus()
        await self._bases.keep_only(digests)

    def builds(self) -> list[Build]:
        slots = (slot for pool in self._pools.values() for slot in pool.slots)
        return [*self._bases.builds(), *(each.build for each in (*slots, *self._surplus))]

    def stacks_under_way(self) -> list[tuple[str, ...]]:
        return [kind.image.layers for kind in self._working]

    def wish(self, wishes: Collection[wire.Wish]) -> wire.PoolReports:
        by_key = {each.kind.key: each for each in wishes}
        for key, each in by_key.items():
            if (pool := self._pool(each.kind)).wish != each:
                pool.wish, pool.retry_at = by_key[key], 0
        for key, pool in self._pools.items():
            pool.wish = by_key.get(key)
        self._plan()
        self._changed.set()
        return wire.PoolReports(self.reports())

    def reports(self) -> tuple[wire.PoolReport, ...]:
        return tuple(map(self._report, self._pools.values()))

    def list_bases(self) -> wire.BaseReports:
        return self._bases.report()

    def _report(self, pool: _Pool) -> wire.PoolReport:
        base, problem = self._bases.of(pool.kind), pool.problem
        if pool.wanted and not self._fills:
            problem = "the server is a temporary one, or SPACE_BASE_SNAPSHOTS_MIB is 0"
        elif len(pool.slots) < pool.wanted and time.monotonic() < self._short_until:
            problem = _SHORT
        counts = pool.wanted, len(pool.slots), pool.hits, pool.misses
        named = pool.kind.key, pool.kind.realm, pool.kind.shape, pool.kind.image.digest
        return wire.PoolReport(*named, *counts, base.size_bytes if base else None, problem)

    def _is_in_demand(self, pool: _Pool) -> bool:
        return len(pool.creates) > 1 or bool(pool.creates and self._bases.had_one(pool.kind))

    def _by_rank(self) -> list[_Pool]:
        """The operator's come first, and then each realm's latest in turn."""
        seen: Counter[str] = Counter()
        ranks = {}
        for pool in sorted(self._pools.values(), key=lambda each: -each.last_use):
            seen[pool.kind.realm] += 1
            ranks[pool.kind.key] = not pool.wish, seen[pool.kind.realm], -pool.last_use
        return sorted(self._pools.values(), key=lambda each: ranks[each.kind.key])

    def _plan(self) -> None:
        now, asked = time.monotonic(), {}
        for pool in self._by_rank():
            demand = pools.demand(pool.creates, now) if self._is_in_demand(pool) else 0
            if pool.wish and pool.wish.slots is not None:
                pool.wanted = pool.wish.slots
            else:
                asked[pool.kind.key] = max(demand, bool(pool.wish))
        for key, slots in pools.share(self._by_demand, asked).items():
            self._pools[key].wanted = slots
        for pool in self._pools.values():
            self._empty(pool, pool.wanted)

    def _lacking(self) -> list[_Pool]:
        """The emptiest first."""
        now = time.monotonic()

        def lacks(pool: _Pool) -> bool:
            if self._bases.of(pool.kind):
                return len(pool.slots) + pool.under_way < pool.wanted
            if self._barred.get(pool.kind.realm, 0) > now:
                return False
            # Only for a use that came after the last try, or two bases could push each other out for ever.
            used = self._is_in_demand(pool) and pool.last_use > pool.tried_at
            return used or bool(pool.wish and pool.wanted)

        due = [pool for pool in self._by_rank() if pool.retry_at <= now and not pool.making_base]
        return sorted(filter(lacks, due), key=lambda pool: len(pool.slots) + pool.under_way)

    async def _make_base(self, pool: _Pool) -> None:
        pool.making_base, began = True, time.monotonic()
        needed = [each.kind for each in self._pools.values() if each.wish and each.wanted]
        try:
            await self._bases.make(pool.kind, needed)
        finally:
            pool.making_base, pool.tried_at = False, (now := time.monotonic())
            # A tenant chooses how long its apps take, so it leaves the others as much time again.
            self._barred = {realm: until for realm, until in self._barred.items() if until > now}
            if pool.kind.realm:
                self._barred[pool.kind.realm] = 2 * now - began
        if self._pools.get(pool.kind.key) is not pool:
            await self._bases.remove(pool.kind)

    async def _add_slot(self, pool: _Pool) -> None:
        instance = await self._bases.restore(pool.kind, spare=True)
        try:
            await self._instances.warm_up(instance)
            await self._instances.runtime(instance).pause(instance)
        except BaseException:
            await self._instances.destroy(instance)
            raise
        pool.slots.append(instance)
        self._empty(pool, pool.wanted)

    async def _supply(self, pool: _Pool) -> None:
        try:
            if await self._bases.is_current(pool.kind):
                try:
                    await self._add_slot(pool)
                except OSError as error:
                    await self.distrust(pool.kind, error)
                    return
            elif not pool.making_base:
                await self._make_base(pool)
            pool.problem = None
        except Exception as error:
            short = isinstance(error, SpaceError) and error.code is Code.CAPACITY_UNAVAILABLE
            pool.problem = error.message if isinstance(error, SpaceError) else str(error) or repr(error)
            pool.retry_at = time.monotonic() + (_AFTER_SHORTAGE_SECONDS if short else _AFTER_FAULT_SECONDS)
            unforeseen = not isinstance(error, OSError | SpaceError)
            log.warning("%s is not kept warm: %s", pool.kind.image.digest, pool.problem, exc_info=unforeseen)
        finally:
            pool.under_way -= 1
            self._working.remove(pool.kind)
            self._changed.set()

    def _next(self) -> _Pool | None:
        """Refills take half of the cores at most, less one for each start that somebody waits for."""
        room = _REFILLS - self._starts - len(self._working)
        if room <= 0 or time.monotonic() < max(self._quiet_at, self._short_until):
            return None
        for pool in self._lacking():
            base = self._bases.of(pool.kind)
            if self._instances.capacity.can_spare(base.size_bytes if base else 0):
                return pool
            pool.problem = _SHORT
        return None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while self._fills:
                self._changed.clear()
                if (quiet := self._quiet_at - time.monotonic()) > 0:
                    await asyncio.sleep(quiet)
                self._plan()
                if self._instances.capacity.is_tight():
                    await self.give_up()
                await self._destroy_surplus()
                while pool := self._next():
                    pool.under_way += 1
                    self._working.append(pool.kind)
                    tasks.create_task(self._supply(pool))
                with suppress(TimeoutError):
                    await within(_LOOK_SECONDS, self._changed.wait())
