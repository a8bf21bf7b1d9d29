"""How samples are reported."""

import math
import statistics
from typing import Any


def summarize(samples: list[float]) -> dict[str, float]:
    ordered = sorted(samples)
    p95 = ordered[math.ceil(0.95 * len(ordered)) - 1]
    return {"count": len(ordered), "median": round(statistics.median(ordered), 2), "p95": round(p95, 2)}


def compare(
    name: str, unit: str, ours: list[float], base: list[float], target: float | None
) -> dict[str, Any]:
    """Milliseconds as a difference, and the rest as a ratio. Only for a rate is the target a floor."""
    mine, theirs = statistics.median(ours), statistics.median(base)
    figure = {"added": round(mine - theirs, 2)} if unit == "ms" else {"ratio": round(mine / theirs, 3)}
    sides = {"spacebox": summarize(ours), "baseline": summarize(base)}
    return {"name": name, "unit": unit, **sides, **figure, "target": target}
