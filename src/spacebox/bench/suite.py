"""The measurements. The subjects take turns, so a noisy host hits both alike. No sample is dropped."""

import os
import platform
import re
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from spacebox.bench import transfers
from spacebox.bench.bare_firecracker import BareFirecracker
from spacebox.bench.bare_gvisor import BareGvisor
from spacebox.bench.egress import EgressBench
from spacebox.bench.figures import summarize
from spacebox.bench.ours import Ours
from spacebox.bench.subject import Subject
from spacebox.host import tasks
from spacebox.host.home import Home
from spacebox.host.progress import say
from spacebox.model.errors import SpaceError
from spacebox.model.shapes import RuntimeName
from spacebox.provision import scratch
from spacebox.worker import linux
from spacebox.worker.cgroups import Cgroup

COMMANDS_EACH = 10

# Between samples, so that what one leaves for the kernel to clear up is not charged to the next.
_SETTLE_SECONDS = 0.05
_IDLE_SECONDS = 5

_COLD, _COMMAND = "cold create to first output", "command in a running sandbox"
_SUSPEND, _WAKE, _DELETE = "suspend", "wake to first output", "delete"
_FORK = "fork to the copy's first output"
_CROWD, _MEMORY, _CPU = (
    "created all at once, to first output",
    "memory per idle sandbox",
    "CPU per idle sandbox",
)
_UNITS = {
    **dict.fromkeys((_COLD, _COMMAND, _FORK, _SUSPEND, _WAKE, _DELETE, _CROWD), "ms"),
    _MEMORY: "MiB PSS",
    _CPU: "ms/s",
}
# For gVisor. Firecracker has none until it has been timed on hardware.
_TARGETS = {_COLD: 2.0, _COMMAND: 0.7, _FORK: 1.3}

Samples = dict[str, list[float]]


@dataclass(frozen=True)
class Counts:
    lifecycles: int
    at_once: int
    downloads: int
    download_mib: int
    transfers: int
    transfer_mib: int
    files: int


def _begin() -> float:
    time.sleep(_SETTLE_SECONDS)
    return time.perf_counter()


def _timed(work: Callable[[], object]) -> float:
    began = _begin()
    work()
    return 1000 * (time.perf_counter() - began)


def _lifecycle(subject: Subject, samples: Samples) -> None:
    began = _begin()
    name = subject.create()
    samples[_COLD].append(1000 * (subject.echo(name) - began))
    samples[_COMMAND] += [_timed(partial(subject.echo, name)) for _ in range(COMMANDS_EACH)]
    began = _begin()
    samples[_FORK].append(1000 * (subject.echo(copy := subject.fork(name)) - began))
    subject.delete(copy)
    samples[_SUSPEND].append(_timed(partial(subject.suspend, name)))
    began = _begin()
    subject.wake(name)
    samples[_WAKE].append(1000 * (subject.echo(name) - began))
    samples[_DELETE].append(_timed(partial(subject.delete, name)))


def _pss_mib(cgroup: Cgroup) -> float:
    total = 0
    for pid in cgroup.pids():
        with suppress(OSError):
            total += sum(
                map(int, re.findall(r"^Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M))
            )
    return total / 1024


def _crowd(subject: Subject, samples: Samples, count: int) -> int:
    """Returns how many still answered once all were up."""
    began = _begin()

    def arrive(_: int) -> str | None:
        try:
            name = subject.create()
            samples[_CROWD].append(1000 * (subject.echo(name) - began))
        except (SpaceError, OSError) as error:
            say(f"  one failed: {error}")
            return None
        return name

    with ThreadPoolExecutor(count) as threads:
        names = list(filter(None, threads.map(arrive, range(count))))
    time.sleep(_IDLE_SECONDS)
    cgroups = subject.cgroups()
    before = [cgroup.cpu_seconds() for cgroup in cgroups]
    time.sleep(_IDLE_SECONDS)
    samples[_CPU] = [
        1000 * (c.cpu_seconds() - used) / _IDLE_SECONDS for c, used in zip(cgroups, before, strict=True)
    ]
    samples[_MEMORY] = [_pss_mib(cgroup) for cgroup in cgroups]
    answered = 0
    for name in names:
        with suppress(SpaceError, OSError):
            answered += bool(subject.echo(name))
    for name in names:
        subject.delete(name)
    return answered


def _compare(name: str, ours: list[float], bare: list[float], runtime: RuntimeName) -> dict[str, Any]:
    ratio = round(statistics.median(ours) / base, 3) if (base := statistics.median(bare)) else None
    figures = {"spacebox": summarize(ours), "bare": summarize(bare), "ratio": ratio}
    return {
        "name": name,
        "unit": _UNITS[name],
        **figures,
        "target": _TARGETS.get(name) if runtime is RuntimeName.GVISOR else None,
    }


def run(task: tasks.Task, runtime: RuntimeName, counts: Counts) -> dict[str, Any]:
    home, lifecycles, at_once = Home(task.settings.home), counts.lifecycles, counts.at_once
    egress = EgressBench(task.settings)
    say("starting a server with a home of its own")
    with scratch.served(replace(task, settings=egress.settings)) as client:
        say("timing downloads and connections through the gateway, and past it")
        through_gateway = egress.run(client, runtime, counts.downloads, counts.download_mib)
        say("timing transfers of files, and the same bytes through a plain relay")
        moved = transfers.run(client, home, runtime, counts.transfers, counts.transfer_mib, counts.files)
        linux.adopt_orphans()
        bare = (BareGvisor if runtime is RuntimeName.GVISOR else BareFirecracker)(task.settings)
        ours: Samples = defaultdict(list)
        theirs: Samples = defaultdict(list)
        sides: tuple[tuple[Subject, Samples], ...] = ((Ours(client, home, runtime), ours), (bare, theirs))
        say(f"timing {lifecycles} lifecycles on each")
        for _ in range(lifecycles):
            for subject, samples in sides:
                _lifecycle(subject, samples)
        say(f"running {at_once} at once on each")
        answered, _ = (_crowd(subject, samples, at_once) for subject, samples in sides)
    return {
        "runtime": runtime,
        "host": {
            "cores": os.cpu_count(),
            "linux": platform.release(),
            **bare.facts,
        },
        "measures": [
            _compare(name, ours[name], theirs[name], runtime)
            for name in _UNITS
            if ours[name] and theirs[name]
        ],
        "egress": through_gateway,
        **moved,
        "at_once": {"asked": at_once, "answered": answered},
    }
