"""The read-only drives that microVMs share: a release's root, and the agent with its interpreter.

A snapshot's memory holds cached parts of them, so a restore needs the very same bytes, which a second
mkfs would not give. They are named by digest, and a link that is named after their sources leads there.
"""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from spacebox.host import files
from spacebox.host.home import Home
from spacebox.wire.layers import stack_key
from spacebox.worker import confined, guest_root, linux, subprocesses
from spacebox.worker.installed import Installed, folder_of
from spacebox.worker.runtimes.firecracker import calls

_SECONDS = 3600
_NOBODY = 65534


def _key(*sources: object) -> str:
    return "from-" + hashlib.sha256(repr(sources).encode()).hexdigest()


def _root_key(stack: str) -> str:
    return _key(stack, guest_root.MOUNT_POINTS)


def _programs_key(installed: Installed) -> str:
    return _key(installed.digests("interpreter", "agent"))


def _make(scratch: Path) -> Path:
    """A tenant has chosen the files, so mkfs sees nothing else, and can write only the drive."""
    (drive := scratch / "drive").touch(0o600)
    os.chown(drive, _NOBODY, _NOBODY)
    confined.lay_out(jail := scratch / "jail", "/bin", "/sbin")
    confined.show(scratch / "root", jail, linux.MS_RDONLY | linux.MS_NODEV, "/root")
    confined.show(drive, jail, linux.MS_NODEV, "/drive")
    reading = [f"--{kind}=-all,+dac_override" for kind in ("inh-caps", "ambient-caps", "bounding-set")]
    as_nobody = ["setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups", "--no-new-privs"]
    # Not compressed: the host's page cache holds one copy, and no guest spends time on it.
    mkfs = ["mkfs.erofs", "--quiet", "/drive", "/root"]
    subprocesses.run(["chroot", jail, *as_nobody, *reading, *mkfs], _SECONDS, name="mkfs.erofs")
    os.chown(drive, 0, 0)
    return drive


class Drives:
    def __init__(self, home: Home, require_disk: Callable[[int], None] = lambda _: None) -> None:
        self._require_disk = require_disk
        self._home = home
        self._root = home.drives

    def path(self, digest: str) -> Path:
        return folder_of(self._root, digest)

    def _find(self, key: str) -> str | None:
        return f"sha256:{os.readlink(self._root / key)}" if (self._root / key).exists() else None

    def _obtain(self, key: str, lay_out: Callable[[Path], None]) -> str:
        """`lay_out` puts the files under `root` in the folder that it is given."""
        if found := self._find(key):
            return found
        with files.lock(self._root):
            if found := self._find(key):
                return found
            linux.unshare(linux.CLONE_NEWNET)
            linux.private_mounts()
            scratch = self._root / "building"
            files.remove(scratch)
            scratch.mkdir()
            try:
                lay_out(scratch)
                measure = ["du", "--summarize", "--apparent-size", "--block-size=1", f"{scratch}/root"]
                self._require_disk(int(subprocesses.run(measure, _SECONDS).split()[0]))
                return self._keep(_make(scratch), key)
            finally:
                linux.unmount(scratch / "jail")
                linux.unmount(scratch / "root")
                files.remove(scratch)

    def _keep(self, drive: Path, key: str) -> str:
        with drive.open("rb") as file:
            name = hashlib.file_digest(file, "sha256").hexdigest()
        drive.chmod(0o444)
        files.sync(drive)
        drive.rename(self._root / name)
        (self._root / key).unlink(missing_ok=True)
        (self._root / key).symlink_to(name)
        files.sync(self._root)
        return f"sha256:{name}"

    def obtain(self, layers: Sequence[str], installed: Installed) -> dict[str, str]:
        """Digests by drive. Call it on a thread of its own."""

        def stack(scratch: Path) -> None:
            guest_root.mount([folder_of(self._home.layers, digest) for digest in layers], scratch)

        def gather(scratch: Path) -> None:
            for name, digest in installed.digests("interpreter", "agent").items():
                shutil.copytree(folder_of(self._home.programs, digest), scratch / "root" / name)
            (scratch / "root/agent/sudo").unlink()  # setuid works here, and the stand-in must not be found

        return {
            calls.ROOT: self._obtain(_root_key(stack_key(layers)), stack),
            calls.PROGRAMS: self._obtain(_programs_key(installed), gather),
        }

    def collect(self, installed: Installed, in_use: Iterable[str], stacks: Iterable[str] = ()) -> None:
        """Removes those that neither an instance or snapshot nor a new sandbox would need."""
        built_in = [(), *(each.release.image.layers for each in installed.templates.values())]
        keys = {*map(_root_key, (*stacks, *map(stack_key, built_in))), _programs_key(installed)}
        with files.lock_if_free(self._root) as held:  # else one is being made, which may take minutes
            digests = {*in_use, *filter(None, map(self._find, keys))}
            for path in self._root.iterdir() if held else ():
                if path.name not in keys and f"sha256:{path.name}" not in digests:
                    files.remove(path)
