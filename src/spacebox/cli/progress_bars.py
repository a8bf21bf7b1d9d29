"""Shows how far a transfer has come, if stderr is a terminal."""

import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from spacebox.client.files import Progress
from spacebox.host.progress import printable

_BAR = 20
_SECONDS = 0.1


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            break
        count /= 1024 if unit != "GiB" else 1
    return f"{count:.{0 if unit == 'B' else 1}f} {unit}"


@contextmanager
def shown(label: str) -> Iterator[Progress | None]:
    if not sys.stderr.isatty():
        yield None
        return
    began, drawn = time.monotonic(), 0.0
    latest: tuple[int, int | None] | None = None

    def draw(done: int, total: int | None) -> None:
        share = min(1.0, done / total) if total else None
        bar = "" if share is None else f"[{'#' * round(_BAR * share):-<{_BAR}}] {share:4.0%}  "
        line = f"{bar}{size(done)}  {size(done / max(time.monotonic() - began, 0.001))}/s  {printable(label)}"
        print(
            f"\r{line[: shutil.get_terminal_size().columns - 1]}\x1b[K", end="", file=sys.stderr, flush=True
        )

    def report(done: int, total: int | None) -> None:
        nonlocal drawn, latest
        latest = done, total
        if time.monotonic() - drawn > _SECONDS:
            drawn = time.monotonic()
            draw(done, total)

    try:
        yield report
    finally:
        if latest:
            draw(*latest)
            print(file=sys.stderr)
