"""Durations as the SDK takes them."""

import math
from datetime import timedelta

Duration = float | str | timedelta
"""Seconds, or text such as "90s", "5m", "2h" or "7d"."""


def spell(duration: Duration | None, *, whole: bool = False) -> str | None:
    if duration is None or isinstance(duration, str):
        return duration
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    return f"{math.ceil(seconds)}s" if whole else f"{seconds:.6f}s"
