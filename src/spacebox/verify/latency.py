"""The bounds are wide: they catch a host in trouble. `spacebox bench` measures."""

import statistics
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial

from spacebox.verify.checks import require
from spacebox.verify.stage import Stage

_TIMES = 3


def _within(stage: Stage, seconds: float, prepare: Callable[[], Callable[[], object]]) -> str:
    lengths = []
    for _ in range(_TIMES):
        work, began = prepare(), time.monotonic()
        work()
        lengths.append(time.monotonic() - began)
    said = f"{1000 * (median := statistics.median(lengths)):.0f} ms, the median of {_TIMES}"
    require(median <= seconds * stage.patience, said)
    return said


def create(stage: Stage) -> str:
    """A create takes at most 5 s."""
    return _within(stage, 5, lambda: stage.create)


def command(stage: Stage) -> str:
    """A command takes at most 1 s."""
    return _within(stage, 1, lambda: partial(stage.sh, stage.box, "true"))


def output(stage: Stage) -> str:
    """Output arrives within 1 s, while its command still runs."""
    box = stage.create()

    def first() -> None:
        with closing(iter(box.prepare({"command": ["sh", "-c", "echo; sleep 30"]}))) as chunks:
            next(chunks)

    return _within(stage, 1, lambda: first)


def delete(stage: Stage) -> str:
    """A delete, with its clean-up, takes at most 3 s."""
    return _within(stage, 3, lambda: stage.create().delete)


TRIALS = (create, command, output, delete)
