"""Changes to files, kept until a client asks for them. They outlast its connections, and a suspend."""

import _thread
import os
import select
import threading

from spacebox.guest.refusal import Refusal
from spacebox.guest.watching import LOST, Change, Watcher

MOST_RECORDINGS = 64  # Limit on files: A sandbox's polled watchers
MOST_CHANGES = 10_000  # Limit on files: Changes between two polls

_lock = threading.RLock()
# In the order of their last use.
_all: "dict[str, Recording]" = {}


class Recording:
    def __init__(self, top: str, recursive: bool, described: bool) -> None:
        self.top = top
        self.described = described
        self._watcher = Watcher([top], lambda _: recursive)
        self._changes: list[Change] = []
        self._stop = os.eventfd(0)
        _thread.start_new_thread(self._follow, ())

    def _follow(self) -> None:
        """A new folder has to be watched at once, or what happens in it goes unseen."""
        poller = select.poll()
        for fd in (self._watcher.fd, self._stop):
            poller.register(fd, select.POLLIN)
        while self._stop not in dict(poller.poll()):
            self.catch_up()
        with _lock:
            self._watcher.close()
            os.close(self._stop)

    def catch_up(self) -> None:
        with _lock:
            while (changes := self._watcher.read()) is not None:
                for change in changes:
                    if len(self._changes) <= MOST_CHANGES and self._changes[-1:] != [change]:
                        self._changes.append(change)

    def take(self) -> list[Change]:
        with _lock:
            if self in _all.values():
                self.catch_up()
            changes, self._changes = self._changes, []
        if len(changes) > MOST_CHANGES or ("", LOST) in changes:
            raise Refusal("rate_limited", f"changes were lost: a watcher keeps {MOST_CHANGES} between polls")
        return changes

    def stop(self) -> None:
        os.eventfd_write(self._stop, 1)


def begin(top: str, recursive: bool, described: bool) -> str:
    """A client may never end one, so the one that has waited longest for a poll makes room."""
    with _lock:
        _all[name := os.urandom(8).hex()] = Recording(top, recursive, described)
        if len(_all) > MOST_RECORDINGS:
            end(next(iter(_all)))
    return name


def find(name: str) -> Recording:
    with _lock:
        if name not in _all:
            raise Refusal("not_found", "the watcher was not found")
        _all[name] = _all.pop(name)
        return _all[name]


def end(name: str) -> None:
    with _lock:
        find(name).stop()
        del _all[name]


def catch_up() -> None:
    with _lock:
        for recording in _all.values():
            recording.catch_up()
