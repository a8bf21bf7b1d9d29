"""Runs the checks on each runtime."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import httpx

import spacebox
from spacebox.client.api import Client, Json
from spacebox.client.link import Server
from spacebox.host.home import Home
from spacebox.host.progress import say
from spacebox.host.settings import Settings
from spacebox.model import times
from spacebox.model.errors import Code, SpaceError, excerpt, invalid, unmet
from spacebox.model.shapes import RuntimeName
from spacebox.verify import cleanup, control, isolation, latency, limits, network, recovery
from spacebox.verify.checks import Breach, Check, NotRun
from spacebox.verify.host import Host
from spacebox.verify.stage import Stage

CHECKS = [
    Check(each)
    for group in (isolation, limits, network, control, cleanup, latency, recovery)
    for each in group.TRIALS
]

_NO_ROOM = (Code.CAPACITY_UNAVAILABLE, Code.QUOTA_EXCEEDED)


@dataclass(frozen=True)
class Plan:
    only: Sequence[str] = ()
    runtimes: Sequence[str] = ()
    disruptive: bool = False
    patience: float = 1

    def checks(self) -> list[Check]:
        if unknown := set(self.only) - {name for each in CHECKS for name in (each.name, each.group)}:
            groups = ", ".join(dict.fromkeys(each.group for each in CHECKS))
            raise invalid(f"{excerpt(min(unknown))} is neither a check nor one of the groups {groups}")
        return [each for each in CHECKS if not self.only or {each.name, each.group} & {*self.only}]


def _outcome(check: Check, stage: Stage, plan: Plan) -> tuple[str, str]:
    try:
        if check.group == "recovery" and not plan.disruptive:
            raise NotRun("it needs --disruptive")
        return "passed", check.trial(stage)
    except Breach as breach:
        return "failed", str(breach)
    except NotRun as reason:
        return "not run", str(reason)
    except SpaceError as error:
        return ("not run", error.message) if error.code in _NO_ROOM else ("failed", f"error: {error.message}")
    except (OSError, ValueError, LookupError, httpx.HTTPError) as error:
        return "failed", f"error: {error!r}"


def _clear(close: Callable[[], None], left: list[str]) -> None:
    try:
        close()
    except SpaceError as error:
        left.append(error.message)


def _results(stage: Stage, plan: Plan, checks: Sequence[Check], left: list[str]) -> Iterator[Json]:
    for number, check in enumerate(checks):
        if number and check.group != checks[number - 1].group:
            _clear(stage.end_group, left)
        if not number or check.group != checks[number - 1].group:
            say(f"{check.group}, on {stage.runtime}")
        began = time.monotonic()
        try:
            verdict, detail = _outcome(check, stage, plan)
        finally:
            _clear(stage.for_check.close, left)
        found = {"check": check.name, "runtime": stage.runtime, "verdict": verdict, "promise": check.promise}
        yield found | {"detail": detail, "seconds": round(time.monotonic() - began, 2)}


def _absence(stage: Stage) -> str | None:
    """Why the installation has no such runtime."""
    try:
        return None if (got := stage.box.info()["runtime"]) == stage.runtime else f"it falls back to {got}"
    except SpaceError as error:
        if error.details.get("reason") != "runtime_unavailable":
            raise
        return error.message.partition(". ")[0]  # the rest is advice on a create


def run(settings: Settings, server: Server, plan: Plan, *, on_host: bool) -> Json:
    checks, began, started_at = plan.checks(), time.monotonic(), times.now()
    results: list[Json] = []
    absent: dict[str, str] = {}
    left: list[str] = []
    with ExitStack() as stack, Client(**vars(server)) as client:
        host = Host(Home(settings.home), stack) if on_host else None
        for runtime in plan.runtimes or (RuntimeName.FIRECRACKER, RuntimeName.GVISOR):
            stage = Stage(settings, client, host, str(runtime), plan.patience)
            try:
                if why := _absence(stage):
                    absent[runtime] = why
                else:
                    results += _results(stage, plan, checks, left)
            finally:
                _clear(stage.for_all.close, left)
    if not results or absent.keys() & {*plan.runtimes}:
        raise unmet("; ".join(f"there is no {runtime} to verify: {why}" for runtime, why in absent.items()))
    return {
        "ok": {each["verdict"] for each in results} - {"not run"} == {"passed"},
        "version": spacebox.__version__,
        "server": server.api_url,
        "started_at": times.timestamp(started_at),
        "seconds": round(time.monotonic() - began, 1),
        "patience": plan.patience,
        "absent_runtimes": absent,
        "not_removed": list(dict.fromkeys(left)),
        "checks": results,
    }
