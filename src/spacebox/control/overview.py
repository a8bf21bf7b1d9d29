"""An organization at a glance: how its sandboxes have started, and what they use."""

import asyncio
import statistics
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from spacebox.control.fleet import Fleet
from spacebox.model import limits, times
from spacebox.model.errors import SpaceError
from spacebox.model.pools import Started, StartPath
from spacebox.model.sandboxes import Sample, Sandbox, SandboxFilter
from spacebox.model.states import ALIVE, State
from spacebox.store import operations, sandboxes
from spacebox.store.database import Database
from spacebox.wire import worker as wire
from spacebox.wire.racing import within

PERIODS = 30
_CREATES = 5000
_WORKER_SECONDS = 3


@dataclass(frozen=True)
class Starts:
    since: datetime
    pool: int
    snapshot: int
    cold: int
    median_ms: float | None
    p95_ms: float | None

    @classmethod
    def of(cls, since: datetime, starts: list[Started]) -> "Starts":
        paths, totals = (
            Counter(each.path for each in starts),
            sorted(each.milliseconds["total"] for each in starts),
        )
        figures = (
            (statistics.median(totals), totals[(95 * len(totals) - 1) // 100]) if totals else (None, None)
        )
        return cls(since, paths[StartPath.POOL], paths[StartPath.SNAPSHOT], paths[StartPath.COLD], *figures)


@dataclass(frozen=True)
class Summary:
    sandboxes: dict[State, int]
    starts: Starts
    periods: list[Starts]
    complete: bool


class Overview:
    def __init__(self, db: Database, view: Fleet) -> None:
        self._db = db
        self._fleet = view

    async def summary(self, org_id: str, seconds: int) -> Summary:
        step = timedelta(seconds=seconds / PERIODS)
        since = (now := times.now()) - timedelta(seconds=now.timestamp()) % step - (PERIODS - 1) * step
        counts, found = await self._db.read(
            lambda db: (sandboxes.count_by_state(db, org_id), operations.creates(db, org_id, since, _CREATES))
        )
        grouped = defaultdict(list)
        for moment, started in found:
            grouped[(moment - since) // step].append(started)
        periods = [Starts.of(since + number * step, grouped[number]) for number in range(PERIODS)]
        return Summary(counts, Starts.of(since, [each for _, each in found]), periods, len(found) < _CREATES)

    async def _latest(self, worker_id: str) -> dict[str, Sample]:
        with suppress(SpaceError, TimeoutError):
            return (
                await within(_WORKER_SECONDS, self._fleet.link(worker_id).ask(wire.Survey(), wire.Latest))
            ).samples
        return {}

    async def usage(self, org_id: str) -> list[tuple[Sandbox, Sample | None]]:
        """Of the newest that have an instance. It is read on their hosts, and wakes no guest."""
        wanted = SandboxFilter(tuple(ALIVE))
        found = await self._db.read(
            lambda db: list(sandboxes.matching(db, org_id, wanted, None, limits.PAGE_ITEMS))
        )
        names = list({each.worker_id for each in found if each.worker_id and not each.unreachable})
        samples = dict(zip(names, await asyncio.gather(*map(self._latest, names)), strict=True))
        return [(each, samples.get(each.worker_id or "", {}).get(each.id)) for each in found]
