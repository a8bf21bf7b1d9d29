"""Remembers which files have changed, for whoever asks later."""

import _thread
import fnmatch
import os
import select
import threading
import time

from spacebox.guest import paths
from spacebox.guest.link import Link
from spacebox.guest.watching import LOST, Watcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spacebox.guest.command import Json

_MOST_FILES = 10_000  # Limit on files: Changed paths that tracking keeps
_MOST_BYTES = 2 * 1024 * 1024


def _matches(relative: str, globs: list[str]) -> bool:
    """A glob with no slash is for any one name in the path; one with a slash is for the path or a parent."""
    names = relative.split("/")
    heads = ["/".join(names[: count + 1]) for count in range(len(names))]
    return any(
        fnmatch.filter(heads, glob.strip("/")) or fnmatch.filter(heads, glob.strip("/").removeprefix("**/"))
        if "/" in glob
        else fnmatch.filter(names, glob)
        for glob in globs
    )


class _Tracker:
    def __init__(self, roots: list[str], globs: "Json") -> None:
        self.settings = roots, globs
        self._roots = sorted(roots, key=len, reverse=True)
        self._include, self._exclude = globs["include"], globs["exclude"]
        self._watcher = Watcher(roots, lambda path: not _matches(self._split(path)[1], self._exclude))
        self._stop = os.eventfd(0)
        self._files: dict[str, tuple[float, dict[str, int]]] = {}
        """The time of the last change, and the number of the last of each kind. Oldest first."""
        self._bytes = 0
        self.observed_since = self._retained_since = time.time()
        # Numbers go on rising from one tracker to the next.
        self._first = self._number = self._complete_after = time.time_ns() // 1000
        _thread.start_new_thread(self._follow, ())

    def _split(self, path: str) -> tuple[str, str]:
        root = next(root for root in self._roots if f"{path}/".startswith(f"{root.rstrip('/')}/"))
        return root, path[len(root) :].lstrip("/")

    def _note(self, path: str, kind: str) -> None:
        self._number += 1
        if kind == LOST:
            self._retained_since, self._complete_after = time.time(), self._number
            return
        relative = self._split(path)[1]
        if _matches(relative, self._exclude) or (self._include and not _matches(relative, self._include)):
            return
        self._bytes += 0 if path in self._files else len(path)
        self._files[path] = time.time(), self._files.pop(path, (0, {}))[1] | {kind: self._number}
        while len(self._files) > _MOST_FILES or self._bytes > _MOST_BYTES:
            moment, kinds = self._files.pop(oldest := next(iter(self._files)))
            self._bytes -= len(oldest)
            self._retained_since = max(self._retained_since, moment)
            self._complete_after = max(self._complete_after, *kinds.values())

    def _catch_up(self, rounds: int) -> None:
        while rounds and (changes := self._watcher.read()) is not None:
            rounds -= 1
            for change in changes:
                self._note(*change)

    def _follow(self) -> None:
        poller = select.poll()
        for fd in (self._watcher.fd, self._stop):
            poller.register(fd, select.POLLIN)
        while self._stop not in dict(poller.poll()):
            with _lock:
                self._catch_up(1)
            time.sleep(0.01)  # the kernel merges the changes of one busy file meanwhile
        self._watcher.close()
        os.close(self._stop)

    def stop(self) -> None:
        os.eventfd_write(self._stop, 1)

    def report(self, since: float | None, after: int | None) -> "tuple[list[Json], Json]":
        self._catch_up(64)
        files = []
        for path, (moment, kinds) in self._files.items():
            if moment >= (since or 0) and (
                new := [k for k, number in kinds.items() if number > (after or 0)]
            ):
                root, relative = map(paths.for_host, self._split(path))
                files.append({"root": root, "path": relative, "time": moment, "kinds": new})
        if after is None:
            missed = self._complete_after > self._first and (since or 0) <= self._retained_since
        else:
            missed = not self._complete_after <= after <= self._number
        times = {"observed_since": self.observed_since, "retained_since": self._retained_since}
        return files, times | {"number": self._number, "overflowed": missed}


_lock = threading.Lock()
_current: _Tracker | None = None


def _replace(tracker: _Tracker | None) -> "Json":
    global _current
    if _current:
        _current.stop()
    _current = tracker
    return {"observed_since": tracker and tracker.observed_since}


def enable(roots: list[str], globs: "Json") -> "Json":
    """The same settings again lose nothing."""
    with _lock:
        if _current and _current.settings == (roots, globs):
            return {"observed_since": _current.observed_since}
        return _replace(_Tracker(roots, globs))


def disable() -> "Json":
    with _lock:
        return _replace(None)


def report(since: float | None, after: int | None, link: Link) -> "Json":
    with _lock:
        files, summary = _current.report(since, after) if _current else ([], {"observed_since": None})
    link.send_parts(files)
    return summary
