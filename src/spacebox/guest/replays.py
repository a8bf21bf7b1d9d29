"""Idempotency keys of file calls. Kept here, they hold through a restart of the server."""

import threading
import time
from collections.abc import Callable

from spacebox.guest.refusal import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spacebox.guest.command import Json

_SECONDS = 60
_MOST = 16384

_changed = threading.Condition()
_running: set[str] = set()
_done: "dict[str, tuple[float, str, Json]]" = {}


def once(key: "Json", work: "Callable[[], Json]") -> "Json":
    name = key["id"]
    with _changed:
        _changed.wait_for(lambda: name not in _running)
        while _done and (len(_done) > _MOST or next(iter(_done.values()))[0] < time.monotonic()):
            del _done[next(iter(_done))]
        if name in _done:
            _, request, result = _done[name]
            if request != key["request"]:
                raise Refusal("idempotency_conflict", "this Idempotency-Key was used for a different request")
            if key["replays"]:
                return result
        _running.add(name)
    try:
        result = work()
        with _changed:
            _done.pop(name, None)
            _done[name] = time.monotonic() + _SECONDS, key["request"], result
        return result
    finally:
        with _changed:
            _running.remove(name)
            _changed.notify_all()
