"""What can be known about a host without root, before anything is installed."""

import os
import platform
import re
import shutil
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from spacebox.host import packages
from spacebox.host.mounts import mount_of, mounts
from spacebox.host.settings import Settings
from spacebox.model.errors import unmet

_ELSEWHERE = "Run the server on an x86_64 Linux machine or VM, and set SPACE_API_URL and SPACE_API_TOKEN here"
_CONTAINER = "In a container, start it with --privileged and a volume for SPACE_HOME; else use a VM"
_CAP_NET_ADMIN, _CAP_SYS_ADMIN = 12, 21
_LEAST_KERNEL = (5, 10)
_UNFIT_FILESYSTEMS = {"tmpfs", "ramfs", "nfs", "nfs4", "cifs", "9p", "drvfs", "ecryptfs", "vfat", "exfat"}


@dataclass(frozen=True)
class Finding:
    check: str
    verdict: Literal["ok", "warning", "failed", "not run"]
    detail: str
    remedy: str = ""


def _require(check: str, holds: bool, detail: str, remedy: str) -> Finding:
    return Finding(check, "ok", detail) if holds else Finding(check, "failed", detail, remedy)


def _python() -> Finding:
    """One that was built against an old C library lacks these, whatever its version."""
    calls = ((os, "memfd_create"), (os, "pidfd_open"), (signal, "pidfd_send_signal"))
    lacking = ", ".join(name for module, name in calls if not hasattr(module, name))
    detail = f"Python {platform.python_version()}" + (f" was built without {lacking}" if lacking else "")
    remedy = "Install spacebox with the distribution's Python; in a checkout, remove .venv first"
    return _require("python", not lacking, detail, remedy)


def _privileges() -> Finding:
    status = Path("/proc/self/status").read_text()
    match = re.search(r"^CapBnd:\s*(\w+)", status, re.MULTILINE)
    bounding = int(match[1], 16) if match else 0
    if not (bounding >> _CAP_NET_ADMIN & 1 and bounding >> _CAP_SYS_ADMIN & 1):
        return Finding("root", "failed", "even root lacks CAP_SYS_ADMIN or CAP_NET_ADMIN here", _CONTAINER)
    if os.geteuid() == 0:
        return Finding("root", "ok", "running as root")
    found = shutil.which("sudo") is not None
    detail = "through sudo" if found else "the server needs root, and there is no sudo"
    return _require("root", found, detail, "Install sudo, or run spacebox as root")


def _cgroups() -> Finding:
    writable = [mount for mount in mounts() if mount.kind.startswith("cgroup") and "rw" in mount.options]
    writable = [mount for mount in writable if (mount.point / "cgroup.procs").exists()]  # not mounted over
    detail = "mounted" if writable else "no cgroup filesystem is mounted writable"
    return _require("cgroup mounts", bool(writable), detail, _CONTAINER)


def _home(home: Path) -> Finding:
    remedy = "Set SPACE_HOME to a folder on a local ext4, XFS or btrfs disk"
    if home.exists() and not home.is_dir():
        return Finding("home", "failed", f"{home} is not a folder", remedy)
    mount = mount_of(home)
    if mount is None:
        return Finding("home", "ok", str(home))
    faults = sorted(mount.options & {"ro", "noexec"})
    detail = f"{home} is on {mount.kind}" + "".join(f", mounted {fault}" for fault in faults)
    return _require("home", not faults and mount.kind not in _UNFIT_FILESYSTEMS, detail, remedy)


def findings(settings: Settings) -> Iterator[Finding]:
    system = f"{platform.system()} on {platform.machine()}"
    fits = (platform.system(), platform.machine()) == ("Linux", "x86_64")
    yield _require("system", fits, system if fits else f"{system} cannot run sandboxes", _ELSEWHERE)
    if not fits:
        return
    version = tuple(int(part) for part in re.findall(r"\d+", platform.release())[:2])
    remedy = "Use Linux {}.{} or later (on Windows, WSL2)".format(*_LEAST_KERNEL)
    yield _require("kernel", version >= _LEAST_KERNEL, f"Linux {platform.release()}", remedy)
    yield _python()
    yield _privileges()
    yield _cgroups()
    yield _home(settings.home)
    # A cache that was filled elsewhere serves a host that cannot build.
    filled = any(settings.cache.glob("seed-*.tar")) or (settings.home / "worker").exists()
    apt = packages.has("apt-get")
    yield _require(
        "packages",
        apt or (filled and not packages.missing(packages.FOR_SERVING)),
        "apt-get is there"
        if apt
        else "set-up builds with apt-get and mmdebstrap, and this host has no apt-get",
        "Use Debian or Ubuntu, or install nftables and iproute and copy SPACE_CACHE from such a host",
    )


def insist(found: Iterator[Finding]) -> None:
    for finding in found:
        if finding.verdict == "failed":
            raise unmet(f"this host cannot run sandboxes: {finding.detail}. {finding.remedy}")
