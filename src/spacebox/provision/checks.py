"""Tries, as root, each thing that sandboxes need. Call these while holding the set-up's turn."""

import asyncio
import errno
import socket
from collections.abc import Callable, Iterator
from datetime import date
from pathlib import Path

from spacebox.host import files, packages
from spacebox.host.home import Home
from spacebox.host.lease import Lease
from spacebox.host.preflight import Finding
from spacebox.host.settings import Settings, variable
from spacebox.host.values import Address
from spacebox.model.errors import SpaceError
from spacebox.model.limits import MIB, MIN_MEMORY_MIB
from spacebox.model.shapes import RuntimeName
from spacebox.provision import trials
from spacebox.worker import guest_root, linux, network, subprocesses
from spacebox.worker.capacity import Capacity
from spacebox.worker.cgroups import Cgroup
from spacebox.worker.installed import Installed
from spacebox.worker.runtimes.gvisor import versions

SET_UP = "Run `spacebox setup`"

_STALE_DAYS = 180


def _attempt(check: str, remedy: str, trial: Callable[[], str]) -> Finding:
    try:
        return Finding(check, "ok", trial())
    except (OSError, SpaceError) as error:
        return Finding(check, "failed", f"{check}: {error}", remedy)


def _in_scratch(settings: Settings, trial: Callable[[Path], None]) -> None:
    """On a thread with its own mounts, so that a trial leaves none however it ends."""
    scratch = Home(settings.home).worker / "check"

    def isolated() -> None:
        linux.private_mounts()
        trial(scratch)

    files.remove(scratch)
    scratch.mkdir()
    try:
        asyncio.run(subprocesses.in_own_thread(isolated))
    finally:
        files.remove(scratch)


def _cgroups(settings: Settings) -> str:
    async def trial() -> str:
        cgroup = Cgroup.base(settings.cgroup_parent).child(f"spacebox-{Home(settings.home).id}-check")
        try:
            cgroup.create()
            cgroup.limit_memory(64 * MIB)
            cgroup.limit_cpu(1)
            cgroup.limit_tasks(8)
            subprocesses.run(cgroup.enter(["true"]), 10, name="joining a cgroup")
            await cgroup.freeze()
            if cgroup.memory_limit() != 64 * MIB:
                raise OSError("a memory limit did not take")
        finally:
            await cgroup.destroy()
        return f"v{2 if cgroup.v2 else 1}: memory, CPU and task limits and the freezer work"

    return asyncio.run(trial())


def _overlay(settings: Settings) -> str:
    def trial(scratch: Path) -> None:
        (scratch / "layer").mkdir()
        guest_root.mount([scratch / "layer"], scratch)

    _in_scratch(settings, trial)
    return "layers can be stacked under the home"


def _network(settings: Settings) -> str:
    def trial(scratch: Path) -> None:
        network.create(scratch / "netns")
        network.add_veth()
        network.apply_rules(scratch / "netns")

    _in_scratch(settings, trial)
    return "namespaces, veth and nftables work"


def _room(settings: Settings) -> Finding:
    capacity = Capacity(settings)
    try:
        capacity.require_memory(MIN_MEMORY_MIB * MIB)
        capacity.require_disk(0)
    except SpaceError as error:
        return Finding("room", "warning", error.message, "Until some is freed, no sandbox can start or wake")
    return Finding(
        "room",
        "ok",
        f"{capacity.total_memory // MIB} MiB of memory, {capacity.free_disk() // MIB} MiB of free disk",
    )


def of_kernel(settings: Settings) -> Iterator[Finding]:
    """These need nothing installed."""
    yield _room(settings)
    yield _attempt(
        "cgroups",
        "Enable the memory, cpu and pids controllers. In a container, pass --cgroupns=host, or set "
        "SPACE_CGROUP_PARENT to a cgroup that has those controllers and no process of its own",
        lambda: _cgroups(settings),
    )
    yield _attempt(
        "overlay",
        "Load the overlay module, and keep SPACE_HOME on ext4, XFS or btrfs",
        lambda: _overlay(settings),
    )


def listen(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    return socket.create_server((address.host, address.port), family=family, backlog=2048)


def port_remedy(error: OSError, setting: str) -> str:
    taken = "Stop the program that has it, or set" if error.errno == errno.EADDRINUSE else "Set"
    return f"{taken} {variable(setting)} to another address"


def of_ports(settings: Settings) -> Iterator[Finding]:
    if lease := Lease.probe(Home(settings.home)):
        yield Finding("ports", "ok", f"this home's server is at {lease.api_url}")
        return
    for setting in ("listen", "data_plane_listen"):
        address = getattr(settings, setting)
        try:
            listen(address).close()
            yield Finding("ports", "ok", f"{address} is free")
        except OSError as error:
            yield Finding(
                "ports",
                "failed",
                f"cannot listen on {address}: {error.strerror}",
                port_remedy(error, setting),
            )


def _runsc(settings: Settings, version: str) -> Finding:
    released = versions.release_date(version)
    detail = f"{version}, on {settings.gvisor_platform}"
    if released is None:
        return Finding("runsc", "ok", detail)
    days = (date.today() - released).days
    if days <= _STALE_DAYS:
        return Finding("runsc", "ok", f"{detail}, {days} days old")
    remedy = "For production, install gVisor's current release and put it on PATH or in SPACE_RUNSC"
    return Finding("runsc", "warning", f"{detail}, {days} days old", remedy)


def of_network(settings: Settings) -> Iterator[Finding]:
    if lacking := packages.missing(packages.FOR_SERVING):
        yield Finding("network", "not run", f"{' and '.join(lacking)} must be installed", SET_UP)
    else:
        modules = "veth, nf_tables, nft_ct, nft_reject, nf_nat, nft_nat and nft_chain_nat"
        remedy = f"The kernel needs network namespaces and the modules {modules}"
        yield _attempt("network", remedy, lambda: _network(settings))


def of_gvisor(settings: Settings, installed: Installed) -> Iterator[Finding]:
    if not {"runsc", "agent"} <= installed.parts.keys() or packages.missing(packages.FOR_SERVING):
        yield Finding("sandbox", "not run", "runsc and the agent are not set up in this home", SET_UP)
        return
    yield _runsc(settings, installed.parts["runsc"].version)
    if _room(settings).verdict != "ok":
        yield Finding("sandbox", "not run", "the host has no room for one", "Free memory or disk")
        return
    yield _attempt(
        "sandbox",
        "Try another SPACE_GVISOR_PLATFORM or SPACE_RUNSC; gVisor needs kernel.yama.ptrace_scope below 3",
        lambda: "on gVisor, " + trials.run(settings, installed, RuntimeName.GVISOR),
    )


def of_templates(installed: Installed) -> Iterator[Finding]:
    if not installed.templates:
        yield Finding("templates", "not run", "none is built in this home", SET_UP)
    for name, template in installed.templates.items():
        yield Finding("templates", "ok", f"{name}@{template.release.image.digest[:19]}")
