"""How samples are taken and reported."""

import math
import statistics
import time
from collections.abc import Callable
from typing import Any

Row = dict[str, Any]

# Between samples, so that what one leaves for the kernel to clear up is not charged to the next.
_SETTLE_SECONDS = 0.1


def begin() -> float:
    time.sleep(_SETTLE_SECONDS)
    return time.perf_counter()


def timed(work: Callable[[], object]) -> float:
    """In milliseconds."""
    began = begin()
    work()
    return 1000 * (time.perf_counter() - began)


def summarize(samples: list[float]) -> Row:
    if not (ordered := sorted(samples)):
        return {"count": 0, "median": None, "p95": None, "p99": None}
    tails = {f"p{rank}": round(ordered[math.ceil(rank * len(ordered) / 100) - 1], 2) for rank in (95, 99)}
    return {"count": len(ordered), "median": round(statistics.median(ordered), 2), **tails}


def compare(
    name: str, unit: str, ours: list[float], base: list[float], target: float | None, *, added: bool = False
) -> Row:
    """As a ratio, or as what has been `added`. Only for a rate is the target a floor."""
    mine, theirs = statistics.median(ours), statistics.median(base)
    ratio = round(mine / theirs, 3) if theirs else None
    figure = {"added": round(mine - theirs, 2)} if added else {"ratio": ratio}
    sides = {"spacebox": summarize(ours), "baseline": summarize(base)}
    return {"name": name, "unit": unit, **sides, **figure, "target": target}
