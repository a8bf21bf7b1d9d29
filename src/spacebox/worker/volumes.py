"""The images of volumes. Only one that no guest could write the blocks of is ever mounted here."""

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from spacebox.host import files
from spacebox.model import ids
from spacebox.model.errors import unmet
from spacebox.model.volumes import Mount, check_name
from spacebox.worker import disks, linux

_RELEASE_SECONDS = 120


@contextmanager
def _held(image: Path, writable: bool) -> Iterator[int]:
    """A loop device keeps the lock until its last mount has gone, which is a while after its sandbox has."""
    with image.open("r+b" if writable else "rb", buffering=0) as file:
        deadline = time.monotonic() + _RELEASE_SECONDS
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_NB | (fcntl.LOCK_EX if writable else fcntl.LOCK_SH))
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"the volume {image.stem} is still mounted elsewhere") from None
                time.sleep(0.01)
        yield file.fileno()


def _mount(image: Path, target: Path, writable: bool) -> None:
    flags = linux.MS_NOSUID | linux.MS_NODEV | (0 if writable else linux.MS_RDONLY)
    with _held(image, writable) as fd, linux.loop_device(fd, writable) as device:
        linux.mount(device, target, "ext4", flags, "noinit_itable,errors=remount-ro")


class Volumes:
    def __init__(self, root: Path) -> None:
        self._root = root

    def path(self, volume_id: str) -> Path:
        return self._root / f"{ids.parse(ids.Prefix.VOLUME, volume_id)}.ext4"

    def all(self) -> tuple[str, ...]:
        return tuple({path.stem for path in self._root.glob(f"{ids.Prefix.VOLUME}*")})

    def image(self, mount: Mount) -> Path:
        check_name(mount.name)
        if not (path := self.path(mount.volume_id)).exists():
            raise unmet(f"the volume {mount.name} is not on this host", "volume_lost")
        return path

    def written_bytes(self, mounts: tuple[Mount, ...]) -> int:
        paths = [self.path(mount.volume_id) for mount in mounts if mount.writable]
        return sum(disks.used_bytes(path) for path in paths if path.exists())

    def make(self, volume_id: str, size_mib: int) -> None:
        files.make_folder(self._root)
        with files.lock(self._root):
            if not (path := self.path(volume_id)).exists():
                files.remove(partial := path.with_suffix(".partial"))
                disks.make(partial, size_mib)
                partial.chmod(0o644)  # for a jailed reader, which reaches it by a link of its own
                files.sync(partial)
                partial.rename(path)
                files.sync(self._root)
                files.sync(self._root.parent)

    def remove(self, volume_id: str) -> None:
        for suffix in (".ext4", ".partial"):
            files.remove(self.path(volume_id).with_suffix(suffix))

    def mount(self, mount: Mount, slot: Path) -> None:
        """For gVisor, in a mount namespace that ends with the instance."""
        image, target = self.image(mount), slot / mount.name
        target.mkdir()
        try:
            _mount(image, target, mount.writable)
        except OSError as error:
            if error.errno != errno.EROFS or mount.writable:
                raise
            # A power cut has left its journal to be replayed, which takes a writer.
            with files.lock(self._root):
                try:
                    _mount(image, target, False)
                except OSError:
                    _mount(image, target, True)
                    linux.unmount(target)
                    _mount(image, target, False)

    def lend(self, mount: Mount, link: Path) -> None:
        """For a microVM, whose jail gives it to the process if that may write."""
        os.link(self.image(mount), link)
        os.chown(link, 0, 0)
