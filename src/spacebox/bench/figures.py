"""How samples are reported."""

import math
import statistics


def summarize(samples: list[float]) -> dict[str, float]:
    ordered = sorted(samples)
    p95 = ordered[math.ceil(0.95 * len(ordered)) - 1]
    return {"count": len(ordered), "median": round(statistics.median(ordered), 2), "p95": round(p95, 2)}
