"""ComputeSDK's method: from the create request to the first command's result, as creates arrive."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from spacebox.bench.figures import Row, begin, compare, summarize
from spacebox.bench.ours import Ours
from spacebox.bench.subject import Bare
from spacebox.host.progress import say
from spacebox.model.errors import SpaceError
from spacebox.model.pools import StartPath
from spacebox.model.shapes import RuntimeName

_STAGGER_SECONDS = 0.2


@dataclass
class _Arrival:
    name: str | None = None
    milliseconds: float | None = None
    """None if it has failed."""
    hit: bool = False


def _arrive(ours: Ours, due: float) -> _Arrival:
    """Timed from when it was due, so a client that falls behind hides nothing."""
    time.sleep(max(0.0, due - time.perf_counter()))
    arrival = _Arrival()
    try:
        arrival.name = ours.create_with(ours.disk_mib)
        ours.echo(arrival.name)
        arrival.milliseconds = 1000 * (time.perf_counter() - due)
    except (SpaceError, OSError) as error:
        say(f"  one failed: {error}")
    return arrival


def _depart(ours: Ours, arrival: _Arrival) -> _Arrival:
    if arrival.name:
        arrival.hit = ours.start_of(arrival.name)["path"] == StartPath.POOL
        ours.delete(arrival.name)
    return arrival


def _report(pattern: str, arrivals: list[_Arrival]) -> Row:
    def of(*hit: bool) -> Row:
        return summarize([each.milliseconds for each in arrivals if each.milliseconds and each.hit in hit])

    failures = sum(each.milliseconds is None for each in arrivals)
    return {
        "name": pattern,
        "all": of(True, False),
        "hits": of(True),
        "misses": of(False),
        "failures": failures,
    }


def _bare_restores(bare: Bare, count: int) -> float:
    """As many at a time as spacebox starts."""
    bare.echo(source := bare.create())
    bare.suspend(source)
    bare.tidy(source)
    began = begin()
    with ThreadPoolExecutor(2 * (os.cpu_count() or 1)) as threads:
        names = list(threads.map(bare.copy, [source] * count))
        seconds = time.perf_counter() - began
        list(threads.map(bare.delete, [*names, source]))
    return seconds


def run(ours: Ours, bare: Bare, count: int, slots: int) -> Row:
    """Each pattern begins with a full pool."""
    ours.size_pool(slots, ours.disk_mib)
    sequential = [_depart(ours, _arrive(ours, time.perf_counter())) for _ in range(count)]
    with ThreadPoolExecutor(count) as threads:
        ours.size_pool(slots, ours.disk_mib)
        began = begin()
        times = [began + number * _STAGGER_SECONDS for number in range(count)]
        staggered = list(threads.map(lambda due: _depart(ours, _arrive(ours, due)), times))
        ours.size_pool(slots, ours.disk_mib)
        burst = list(threads.map(lambda due: _arrive(ours, due), [began := begin()] * count))
        seconds = time.perf_counter() - began
        ours.size_pool(0, ours.disk_mib)
        list(threads.map(lambda arrival: _depart(ours, arrival), burst))
    patterns = {"sequential": sequential, "staggered": staggered, "burst": burst}
    target = 1.25 if ours.runtime is RuntimeName.GVISOR else None
    whole = compare(
        f"a burst of {count}, to the last result", "s", [seconds], [_bare_restores(bare, count)], target
    )
    return {
        "arrivals": {
            "slots": slots,
            "patterns": [_report(*each) for each in patterns.items()],
            "burst": whole,
        }
    }
