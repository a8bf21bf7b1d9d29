"""`python -m spacebox.roles NAME`, with a Task on stdin."""

import importlib
import signal
import sys

from spacebox.host import loading
from spacebox.host.progress import say
from spacebox.host.tasks import Task
from spacebox.model.errors import SpaceError

_ENTRIES = {
    "serve": ("supervisor", "serve"),
    "serve-temporarily": ("supervisor", "serve_temporarily"),
    "control": ("unprivileged", "start_control"),
    "gateway": ("unprivileged", "start_gateway"),
    "relay": ("unprivileged", "start_relay"),
    "worker": ("worker", "main"),
    "rest": ("resting", "main"),
    "migrate": ("archiving", "migrate"),
    "check-revision": ("archiving", "check_revision"),
    "backup": ("archiving", "backup"),
    "restore": ("archiving", "restore"),
    "setup": ("chores", "set_up"),
    "provide": ("chores", "provide"),
    "doctor": ("chores", "doctor"),
    "uninstall": ("chores", "uninstall"),
    "verify": ("chores", "verify"),
    "bench": ("chores", "bench"),
}


def main() -> None:
    module, function = _ENTRIES[sys.argv[1]]
    task = Task.read(sys.stdin.read())
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that what is half made is cleared away
    try:
        with loading.for_good():
            entry = getattr(importlib.import_module(f"spacebox.roles.{module}"), function)
        entry(task)
    except (SpaceError, OSError) as error:
        say(str(error))
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)


main()
