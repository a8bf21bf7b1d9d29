"""Volumes: disks with a name, which outlive sandboxes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from spacebox.model import limits
from spacebox.model.errors import excerpt, invalid, unmet
from spacebox.model.shapes import RuntimeName

SLOT = "/volumes"

_FIELD = "volume_mounts"
_TAKEN = ("/proc", "/sys", "/dev", "/.spacebox", SLOT)


@dataclass(frozen=True)
class Volume:
    id: str
    org_id: str
    name: str
    size_mib: int
    runtime: RuntimeName
    """A microVM writes its blocks, and the host mounts gVisor's: so none may go from one to the other."""
    created_at: datetime
    ready: bool = False
    version: int = 0
    """Counts its writers. A snapshot's memory has cached parts of one version."""
    worker_id: str | None = None
    """None for one from a backup, until its first use."""


@dataclass(frozen=True)
class WantedMount:
    volume: str
    """A name or an id."""
    path: str | None
    writable: bool


@dataclass(frozen=True)
class Mount:
    volume_id: str
    name: str
    path: str
    writable: bool
    version: int = 0


def check_name(name: str) -> None:
    if not re.fullmatch(r"(?!vol_)[A-Za-z0-9][A-Za-z0-9._-]{0,62}", name):
        raise invalid(
            f"{excerpt(name)} is no volume name: use up to 63 letters, digits, dots, dashes and underscores, "
            "with a letter or digit first, and not vol_",
            "name",
        )


def _is_within(path: str, top: str) -> bool:
    return f"{path}/".startswith(f"{top}/")


def check_mounts(mounts: Sequence[Mount]) -> None:
    for number, mount in enumerate(mounts):
        limits.check_guest_path(path := mount.path, _FIELD)
        if not path.startswith("/") or any(
            name in ("", ".", "..") or len(name.encode()) > 255 for name in path[1:].split("/")
        ):
            raise invalid(f"{excerpt(path)} is not a plain, absolute path, such as /data", _FIELD)
        if path != f"{SLOT}/{mount.name}" and any(_is_within(path, top) for top in _TAKEN):
            raise invalid(f"a volume cannot be mounted at {excerpt(path)}", _FIELD)
        for other in mounts[:number]:
            if other.volume_id == mount.volume_id:
                raise invalid(f"the volume {mount.name} is named twice", _FIELD)
            if _is_within(path, other.path) or _is_within(other.path, path):
                raise invalid(f"{excerpt(path)} and {excerpt(other.path)} overlap", _FIELD)


def refuse_writable(mounts: Sequence[Mount], action: str) -> None:
    for mount in mounts:
        if mount.writable:
            message = (
                f"cannot {action} a sandbox that writes to the volume {mount.name}, which no snapshot holds"
            )
            raise unmet(message, "writable_volume")
