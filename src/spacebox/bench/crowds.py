"""What idle sandboxes cost, when there are many."""

import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from spacebox.bench.figures import Row, compare
from spacebox.bench.lifecycles import first_output
from spacebox.bench.ours import Ours, cpu_seconds, roles
from spacebox.bench.subject import Bare, Subject
from spacebox.host.progress import say
from spacebox.model.errors import SpaceError
from spacebox.model.pools import StartPath
from spacebox.model.shapes import RuntimeName
from spacebox.worker.cgroups import Cgroup

_IDLE_SECONDS = 10
_CREATES = 10
# Bare gVisor does not sleep, and with more its idling would fill a small host.
_MOST_BARE = 50


def _pss_mib(cgroup: Cgroup) -> float:
    total = 0
    for pid in cgroup.pids():
        with suppress(OSError):
            total += sum(
                map(int, re.findall(r"^Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M))
            )
    return total / 1024


def _gather(subject: Subject, create: Callable[[], str], count: int) -> list[str]:
    def arrive(_: int) -> str | None:
        name = None
        try:
            subject.echo(name := create())
        except (SpaceError, OSError) as error:
            say(f"  one failed: {error}")
            if name:
                subject.delete(name)
            return None
        return name

    with ThreadPoolExecutor(4) as threads:
        if names := list(filter(None, threads.map(arrive, range(count)))):
            return names
    raise OSError("none of them came up")


def _idle(subject: Subject) -> tuple[list[float], list[float], float]:
    """Each one's MiB and percent of a core, and the percent of the three roles together."""
    time.sleep(_IDLE_SECONDS / 2)
    cgroups, server = subject.cgroups(), roles().values()

    def used() -> list[float]:
        return [sum(map(cpu_seconds, server)), *(cgroup.cpu_seconds() for cgroup in cgroups)]

    before = used()
    time.sleep(_IDLE_SECONDS)
    of_roles, *percents = (
        100 * (now - then) / _IDLE_SECONDS for now, then in zip(used(), before, strict=True)
    )
    return list(map(_pss_mib, cgroups)), percents, of_roles


def _disperse(subject: Subject, names: list[str]) -> int:
    """Returns how many still answered."""
    answered = 0
    for name in names:
        with suppress(SpaceError, OSError):
            answered += bool(subject.echo(name))
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(subject.delete, names))
    return answered


def run(ours: Ours, bare: Bare, count: int) -> Row:
    def creates() -> list[float]:
        return [first_output(ours, ours.disk_mib, StartPath.SNAPSHOT)[0] for _ in range(min(count, _CREATES))]

    alone = creates()
    names = _gather(ours, lambda: ours.create_with(ours.disk_mib), count)
    memory, cpu, of_roles = _idle(ours)
    crowded = creates()
    answered = _disperse(ours, names)
    names = _gather(bare, bare.create, min(count, _MOST_BARE))
    bare_memory, bare_cpu, _ = _idle(bare)
    _disperse(bare, names)
    target = 1.2 if ours.runtime is RuntimeName.GVISOR else None
    measures = [
        compare("memory per idle sandbox", "MiB PSS", memory, bare_memory, None),
        compare("CPU per idle sandbox", "% of a core", cpu, bare_cpu, None),
        compare("create among them, against an empty host", "ms", crowded, alone, target),
    ]
    totals = {"percent_of_a_core": round(sum(cpu) + of_roles, 1), "mib": round(statistics.median(memory), 1)}
    return {"at_once": {"asked": count, "answered": answered, **totals, "measures": measures}}
