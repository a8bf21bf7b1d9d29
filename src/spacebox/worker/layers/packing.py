"""Makes a tar of a layer or a program again. A layer is read in a child that is chrooted to it."""

import os
import stat
import sys
import tarfile
from pathlib import Path
from typing import IO, Any

import zstandard

from spacebox.worker import linux
from spacebox.worker.layers import children
from spacebox.worker.layers.archives import XATTR


def write_program(folder: Path, out: IO[bytes]) -> None:
    """The same files give the same digest."""

    def plain(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = member.mtime = 0
        member.uname = member.gname = ""
        member.mode = 0o755 if member.isdir() or member.mode & 0o100 else 0o644
        return member

    with tarfile.open(fileobj=out, mode="w|", dereference=True) as tar:
        tar.add(folder, ".", filter=plain)


def _write_layer(out: IO[bytes]) -> None:
    """With whiteouts as they lie, and times to the last digit: gVisor compares those at a restore."""
    with tarfile.open(fileobj=out, mode="w|") as tar:
        waiting = ["/"]
        while waiting:
            path = waiting.pop()
            member = tar.gettarinfo(path, f".{path}")
            member.pax_headers = {
                XATTR + name: os.fsdecode(os.getxattr(path, name, follow_symlinks=False))
                for name in os.listxattr(path, follow_symlinks=False)
            }
            if member.isreg():
                with open(path, "rb") as content:
                    tar.addfile(member, content)
            else:
                tar.addfile(member)
            tar.members.clear()  # type: ignore[attr-defined]
            if stat.S_ISDIR(os.lstat(path).st_mode):
                waiting += sorted((entry.path for entry in os.scandir(path)), reverse=True)


def _work(folder: str, program: bool) -> None:
    linux.unshare(linux.CLONE_NEWNET)
    library: Any = tarfile
    library.pwd = library.grp = None  # or it would look up owners' names, with modules of the layer's
    with zstandard.ZstdCompressor().stream_writer(sys.stdout.buffer) as out:
        if program:
            write_program(Path(folder), out)
        else:
            children.enter(os.open(folder, os.O_PATH))
            _write_layer(out)


if __name__ == "__main__":
    children.serve(_work)
