"""What makes a restored guest itself, and not a copy of the one that was saved."""

import fcntl
import json
import os
import time

from spacebox.guest.boot import RUN
from spacebox.guest.refusal import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spacebox.guest.command import Json
    from spacebox.guest.table import Table

_RNDRESEEDCRNG = 0x5207


def reseed(entropy: bytes, on_linux: bool) -> None:
    try:
        with open(os.open("/dev/urandom", os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as pool:
            pool.write(entropy)
            if on_linux:  # or the generator would take it up only within a minute. gVisor's is the host's.
                fcntl.ioctl(pool, _RNDRESEEDCRNG)
    except OSError:
        return  # root removed it, which must not keep the sandbox from waking


def _put(name: str, text: str, mode: int) -> None:
    try:
        with open(os.open(f"{RUN}/{name}", os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK, mode), "w") as file:
            file.write(text)
            file.truncate()
    except OSError:
        return


def publish(sandbox_id: str) -> None:
    """A process that was forked along still has its parent's id in its environment."""
    _put("sandbox-id", f"{sandbox_id}\n", 0o644)


def publish_variables(env: dict[str, str]) -> None:
    """For apps, which have started before the sandbox had any."""
    _put("variables.json", json.dumps(env), 0o600)


def run_hook(request: "Json", table: "Table", defaults: "Json") -> None:
    spec = {"argv": request["argv"], "timeout_seconds": request["timeout"]}
    table.start(request["id"], spec, defaults, "hook")
    command = table.find(request["id"])
    if command.refusal:
        raise command.refusal
    command.log.detach("hook")
    while command.exit is None:
        time.sleep(0.002)
    if command.exit["code"]:
        raise Refusal("failed_precondition", f"the hook ended with {command.exit['code']}")
