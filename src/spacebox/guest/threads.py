"""Runs work on threads that are used again: on gVisor a new one costs a tenth of a short command."""

import _thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_SPARE = 4

_idle: "list[_Thread]" = []


class _Thread:
    def __init__(self, work: "Callable[[], object]") -> None:
        self.work: Callable[[], object] | None = work
        self.called = _thread.allocate_lock()
        self.called.acquire()
        _thread.start_new_thread(self._serve, ())

    def _serve(self) -> None:
        while self.work:
            self.work()
            self.work = None
            if len(_idle) < _SPARE:
                _idle.append(self)
                self.called.acquire()


def run(work: "Callable[[], object]") -> None:
    try:
        thread = _idle.pop()
    except IndexError:
        _Thread(work)
    else:
        thread.work = work
        thread.called.release()
