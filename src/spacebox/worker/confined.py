"""A root file system that shows a program the host's programs, and nothing else of the host."""

import os
from pathlib import Path

from spacebox.worker import linux

SYSTEM = ("/usr", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/localtime", "/dev/null", "/dev/urandom")


def show(path: Path, root: Path, flags: int, at: str | None = None) -> None:
    target = root / Path(at or path).relative_to("/")
    if path.is_dir():
        target.mkdir(parents=True, exist_ok=True)
    elif not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.touch()
    linux.bind(path, target, flags)


def lay_out(root: Path, *further: str) -> None:
    """The caller's mounts must be private."""
    os.umask(0o022)
    root.mkdir()
    linux.mount("root", root, "tmpfs", linux.MS_NOSUID, "mode=0755,size=16m")
    for path in filter(os.path.exists, (*SYSTEM, *further)):
        show(Path(path), root, linux.MS_RDONLY)


def become(uid: int) -> None:
    os.setgroups([])
    os.setresgid(uid, uid, uid)
    os.setresuid(uid, uid, uid)
    linux.forbid_new_privileges()
