"""Kills the roles of this home's server, one at a time. Every client of that server notices."""

import os
import signal

from spacebox.model.errors import SpaceError
from spacebox.verify.checks import NotRun, eventually, require
from spacebox.verify.network import fetch, narrow
from spacebox.verify.stage import Stage

_SECONDS = 20


def _survives(stage: Stage, role: str) -> str:
    stage.end_group()  # the last kill may have ended its sandboxes
    host, box = narrow(stage)
    if (process := host.roles().get(role)) is None:
        raise NotRun(f"this host runs no {role}")
    box.spawn(["sleep", "987"])
    before, seen = stage.sh(box, script := "pgrep -xf 'sleep 987'"), [""]
    os.kill(int(process.name), signal.SIGKILL)

    def is_back() -> bool:
        try:
            seen[0] = "it has not been started again"
            if host.roles().get(role, process) == process:
                return False
            seen[0] = "the sandbox has lost its process"
            if stage.sh(box, script) != before:
                return False
            seen[0] = "the allowed name is out of reach"
            stage.attempts(box, fetch(host.allowed, "back"), fetch(host.allowed, sni=host.denied))
        except SpaceError as error:
            seen[0] = error.message
        return host.probe.has_heard("/back")

    back = eventually(is_back, _SECONDS * stage.patience)
    require(back, f"{_SECONDS * stage.patience:.0f} s after the kill, {seen[0]}")
    require(not host.probe.has_heard(host.denied), "a denied name was reached meanwhile")
    return "the sandbox kept its process and its policy"


def gateway(stage: Stage) -> str:
    """After the gateway is killed, a sandbox's policy holds again."""
    return _survives(stage, "gateway")


def worker(stage: Stage) -> str:
    """A sandbox outlives its worker."""
    return _survives(stage, "worker")


def control(stage: Stage) -> str:
    """A sandbox outlives control."""
    return _survives(stage, "control")


TRIALS = (gateway, worker, control)
