"""Turns the read-only template into the guest's writable root."""

import os
import socket

from spacebox.guest import linux
from spacebox.wire.frames import HOST_ADDRESS

BASE = "/.spacebox"
BOOT_FILE = f"{BASE}/boot/boot.json"
RUN = f"{BASE}/run"
HOSTNAME = "spacebox"

_DISK = f"{BASE}/disk"
_KEPT_LAYER = f"{BASE}/boot/layer.tar"
# Freed for each mount: on a disk with no block or inode left, the overlay would come up read-only for good.
_RESERVE, _RESERVE_BYTES_EACH = [f"{_DISK}/reserve-{number}" for number in range(8)], 16 * 1024
_CARRIED_OVER = ("/proc", "/dev", "/sys", "/volumes", f"{BASE}/interpreter", f"{BASE}/agent")
_FILES = {
    "/etc/hostname": f"{HOSTNAME}\n",
    "/etc/hosts": f"127.0.0.1\tlocalhost\n::1\tlocalhost\n127.0.1.1\t{HOSTNAME}\n",
    "/etc/resolv.conf": f"nameserver {HOST_ADDRESS}\n",
}


_own: dict[str, tuple[int, int]] = {}


class Layers:
    """Descriptors of the overlay and its two sides, which no path leads to any more."""

    def __init__(self, lower: int, upper: int, merged: int) -> None:
        self.lower, self.upper, self.merged = lower, upper, merged


def _stamp(path: str) -> tuple[int, int]:
    status = os.lstat(path)
    return status.st_size, status.st_mtime_ns


def note_own(path: str) -> None:
    _own[path] = _stamp(path)


def disown(path: str) -> None:
    _own.pop(path, None)


def holds_only_own(folder: str) -> bool:
    """Whether it is there for the agent's files alone."""
    if not any(each.startswith(f"{folder}/") for each in list(_own)):
        return False
    inside = [(each.path, each.is_dir(follow_symlinks=False)) for each in os.scandir(folder)]
    return all(holds_only_own(path) if is_folder else is_own(path) for path, is_folder in inside)


def is_own(path: str) -> bool:
    """Whether the agent wrote it, and nobody since."""
    return path in _own and os.path.lexists(path) and _own[path] == _stamp(path)


def _import_layer(upper: str) -> None:
    from spacebox.guest import unpacking

    os.chdir(upper)
    with open(_KEPT_LAYER, "rb") as layer:
        unpacking.unpack(layer, exact=True)
    os.chdir("/")
    os.umask(0o022)


def _replace(path: str, content: str) -> None:
    os.makedirs("/etc", exist_ok=True)
    if os.path.lexists(path):
        os.unlink(path)
    with open(path, "xb") as file:
        file.write(content.encode())
    note_own(path)


def _take_reserve() -> None:
    try:
        for path in _RESERVE:
            with open(path, "xb") as file:
                os.posix_fallocate(file.fileno(), 0, _RESERVE_BYTES_EACH)
    except OSError:
        return


def enter_root(*, boots_again: bool) -> Layers:
    """`boots_again` says that the disk outlives the guest."""
    upper, work, root = (f"{_DISK}/{name}" for name in ("upper", "work", "root"))
    os.umask(0o022)
    for path in filter(os.path.exists, _RESERVE if boots_again else ()):
        os.unlink(path)
    for folder in (upper, work, root):
        os.makedirs(folder, exist_ok=True)
    if os.path.exists(_KEPT_LAYER):
        _import_layer(upper)
    linux.mount("overlay", root, "overlay", options=f"lowerdir=/,upperdir={upper},workdir={work}")
    if boots_again:
        _take_reserve()
    for path in _CARRIED_OVER:
        linux.mount(path, root + path, flags=linux.MS_BIND | linux.MS_REC)
    linux.mount("tmpfs", root + RUN, "tmpfs", options="mode=0755,size=1m")
    layers = Layers(*(os.open(path, os.O_RDONLY) for path in ("/", upper, root)))
    linux.pivot_to(root)
    socket.sethostname(HOSTNAME)
    for path, content in _FILES.items():
        try:
            _replace(path, content)
        except OSError:
            continue  # a disk that is full or in disorder must still boot, so that its files can be had
    return layers
