"""Takes root away from a role, and shows it only the code and its own folders."""

import importlib.util
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import spacebox
from spacebox.model.errors import unmet
from spacebox.worker import confined, linux

_MOUNTED_BY_CONTAINERS = (Path("/etc/resolv.conf"), Path("/etc/hosts"))


def _copy_package(package: Path, target: Path) -> None:
    """A checkout may be readable by its owner alone, and may change while the role runs."""
    shutil.copytree(package, target)
    for path in (target, *target.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)


def confine(uid: int, stage: Path, writable: Sequence[Path], readable: Sequence[Path]) -> None:
    """Call it before any thread starts. `stage` is an empty folder to build the new root on."""
    os.umask(0o022)
    package = Path(spacebox.__file__).parent
    library = importlib.util.find_spec("uvloop")
    site = Path(library.origin).parent.parent if library and library.origin else Path(sys.prefix)
    code = {
        Path(sys.prefix),
        Path(sys.base_prefix),
        site,
        *(Path(p) for p in confined.SYSTEM if os.path.exists(p)),
    }

    linux.private_mounts()
    linux.unshare(linux.CLONE_NEWIPC)
    linux.mount("root", stage, "tmpfs", linux.MS_NOSUID, "mode=0755,size=64m")
    if not any(package.is_relative_to(path) for path in code):
        _copy_package(package, stage / package.relative_to("/"))
    shown = {*code, *readable} - {Path("/")}
    for path in sorted(shown - {path for path in shown if path.parent in readable}):
        confined.show(path, stage, linux.MS_RDONLY)
    for path in _MOUNTED_BY_CONTAINERS if Path("/etc") in readable else ():
        if path.is_file() and not path.is_symlink() and not path.samefile(stage / path.relative_to("/")):
            confined.show(path, stage, linux.MS_RDONLY)
    for path in writable:
        confined.show(path, stage, linux.MS_NODEV)
    (stage / "proc").mkdir()
    linux.mount("proc", stage / "proc", "proc", linux.MS_NOSUID | linux.MS_NODEV, "hidepid=2")
    linux.mount("none", stage, flags=linux.MS_REMOUNT | linux.MS_RDONLY | linux.MS_NOSUID)
    linux.pivot_to(stage)

    confined.become(uid)
    os.umask(0o077)
    for needed in (Path(os.__file__), site / "uvloop/__init__.py", package / "__init__.py"):
        if not os.access(needed, os.R_OK):
            raise unmet(
                f"the server's unprivileged user cannot read {needed}; run chmod -R o+rX on its folder"
            )
