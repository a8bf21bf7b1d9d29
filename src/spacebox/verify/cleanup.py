"""What a deleted sandbox leaves on its host."""

import os
from collections.abc import Callable, Collection
from contextlib import suppress

from spacebox.host.mounts import mounts as mount_table
from spacebox.verify import host
from spacebox.verify.checks import NotRun, eventually, require
from spacebox.verify.host import Footprint
from spacebox.verify.stage import Stage

Finder = Callable[[], Collection[object]]


def _goes(stage: Stage, what: str, look: Callable[[Footprint], Finder]) -> str:
    stage.host_of(box := stage.create())
    stage.sh(box, "trap '' TERM HUP; setsid sleep 987 > /dev/null 2>&1 &", user="root")
    footprint = stage.footprint(box)
    assert footprint
    if not (before := (find := look(footprint))()):
        raise NotRun(f"its {what} cannot be seen from here; is the server in a namespace of its own?")
    box.delete()
    eventually(lambda: not find(), 3 * stage.patience)
    require(not (left := find()), f"{len(left)} of its {what} are left")
    return f"all {len(before)} have gone"


def children(stage: Stage) -> str:
    """No process outlives a delete, not even one that has left its session and ignores signals."""

    def look(footprint: Footprint) -> Finder:
        pids = {pid for each in footprint.cgroups for pid in host.read(each / "cgroup.procs").split()}
        begun = {each: host.status(each)[19:20] for each in host.processes() if each.name in pids}
        return lambda: [
            each
            for each, time in begun.items()
            if (now := host.status(each))[19:20] == time and now[:1] not in ([], ["Z"])
        ]

    return _goes(stage, "processes", look)


def namespaces(stage: Stage) -> str:
    """Nothing holds on to its network namespace."""

    def look(footprint: Footprint) -> Finder:
        name = f"net:[{(footprint.folder / 'netns').stat().st_ino}]"

        def holders() -> list[object]:
            found: list[object] = [each for each in mount_table() if each.root == name]
            for process in host.processes():
                with suppress(OSError):
                    found += [process] * (os.readlink(process / "ns/net") == name)
            return found

        return holders

    return _goes(stage, "namespace's holders", look)


def mounts(stage: Stage) -> str:
    """No mount of it is left."""
    return _goes(
        stage,
        "mounts",
        lambda its: lambda: [each for each in mount_table() if each.point.is_relative_to(its.folder)],
    )


def cgroups(stage: Stage) -> str:
    """No cgroup of it is left."""
    return _goes(stage, "cgroups", lambda its: lambda: [each for each in its.cgroups if each.exists()])


def files(stage: Stage) -> str:
    """No file of it is left."""
    return _goes(
        stage, "files", lambda its: lambda: [name for _, _, names in os.walk(its.folder) for name in names]
    )


TRIALS = (children, namespaces, mounts, cgroups, files)
