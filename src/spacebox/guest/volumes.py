"""Puts the sandbox's volumes in their places."""

import fcntl
import os

from spacebox.guest import accounts, linux, paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spacebox.guest.command import Json

_FIFREEZE, _FITHAW = 0xC0045877, 0xC0045878

_writable: list[int] = []
_devices: dict[str, int] = {}


def mount(volumes: "list[Json]", user: str) -> None:
    """On gVisor the host has mounted each in the slot. On Linux it comes as a `device`."""
    for volume in volumes:
        slot, writable = f"/volumes/{volume['name']}", volume["writable"]
        if volume["device"]:
            os.mkdir(slot)
            flags = linux.MS_NOSUID | linux.MS_NODEV | (0 if writable else linux.MS_RDONLY)
            linux.mount(volume["device"], slot, "ext4", flags, "noinit_itable" if writable else "noload")
        if writable:
            if os.listdir(slot) == ["lost+found"] and not os.listdir(f"{slot}/lost+found"):  # its first use
                owner = accounts.find(user)
                os.chown(slot, owner.uid, owner.gid)
                os.rmdir(f"{slot}/lost+found")
            if volume["device"]:
                _writable.append(os.open(slot, os.O_RDONLY))
        if volume["path"] != slot:
            with paths.explained("mount a volume at", volume["path"]):
                os.makedirs(volume["path"], exist_ok=True)
                linux.mount(slot, volume["path"], flags=linux.MS_BIND)
        _devices[volume["path"]] = os.stat(volume["path"]).st_dev


def is_at(path: str) -> bool:
    """On gVisor a volume has the device of its slot, so it need not differ from its parent's."""
    return os.stat(path).st_dev == _devices.get(path)


def settle() -> None:
    """Empties each journal, which a later reader could not replay."""
    for fd in _writable:
        try:
            fcntl.ioctl(fd, _FIFREEZE)
            fcntl.ioctl(fd, _FITHAW)
        except OSError:
            continue
