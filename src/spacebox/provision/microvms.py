"""Sets Firecracker up, and proves it by booting a microVM. Where either fails, the cause is remembered."""

import asyncio
import os
import platform
from collections.abc import Iterator
from datetime import date
from functools import partial
from pathlib import Path

from spacebox.host import packages
from spacebox.host.mounts import mount_of
from spacebox.host.preflight import Finding
from spacebox.host.progress import say
from spacebox.host.settings import Settings
from spacebox.model.errors import Code, SpaceError
from spacebox.model.shapes import RuntimeName
from spacebox.provision import firecracker, kernel, trials
from spacebox.provision.cache import recipe_of
from spacebox.provision.checks import SET_UP
from spacebox.provision.parts import Parts
from spacebox.worker import linux
from spacebox.worker.cgroups import Cgroup
from spacebox.worker.installed import Installed, Verdict
from spacebox.worker.machine import Machine
from spacebox.worker.runtimes.firecracker import versions
from spacebox.worker.runtimes.firecracker.drives import Drives
from spacebox.worker.subprocesses import in_own_thread

_PROGRAMS = ("firecracker", "kernel")
_PROVIDE = (
    "Put upstream's firecracker and jailer on PATH, or set SPACE_FIRECRACKER or SPACE_FIRECRACKER_MIRROR, "
    "run `spacebox setup`, and restart the server"
)
_MEND = "Mend that, run `spacebox setup`, and restart the server"
_AS_BEFORE = "This home goes on with the Firecracker and the kernel that it has"
_TRY_AGAIN = (
    "In a virtual machine, turn nested virtualization on; on a slow host, raise SPACE_KVM_TRIAL_SECONDS. "
    "`spacebox doctor --again` repeats the trial, and SPACE_FIRECRACKER_CONSOLE=true shows its console"
)


def _obstacle(settings: Settings) -> Verdict | None:
    """What rules Firecracker out at a glance, before anything is fetched for it."""
    try:
        os.close(os.open("/dev/kvm", os.O_RDWR))
    except OSError as error:
        remedy = "Turn virtualization on in the firmware, or nested virtualization for this virtual machine"
        return Verdict("", "", f"/dev/kvm cannot be opened: {error.strerror}", remedy)
    if (mount := mount_of(settings.home)) and "nodev" in mount.options:
        remedy = "Set SPACE_HOME to a folder on a filesystem without that option"
        return Verdict("", "", "the jailer needs devices, and the home is mounted nodev", remedy)
    return None


def _fingerprint(parts: Parts, pair: firecracker.Pair | None) -> str:
    settings = parts.task.settings
    source = firecracker.own_recipe(pair) if pair else (firecracker.RECIPE, settings.firecracker_mirror)
    return recipe_of(
        source, kernel.RECIPE, Machine.this().cpu, platform.release(), settings.kvm_trial_seconds
    )


def _is_complete(parts: Parts) -> bool:
    known = parts.installed.parts
    there = all(
        name in known and parts.has(parts.home.programs, name, known[name].recipe) for name in _PROGRAMS
    )
    return there and not packages.missing(packages.FOR_FIRECRACKER)


def install_kernel(parts: Parts) -> None:
    build = parts.from_debian(kernel.fetch, zstd="zstd")
    parts.program("kernel", kernel.RECIPE, build, cached=True, version=kernel.version)
    parts.need_packages(packages.FOR_FIRECRACKER)


def _install(parts: Parts, pair: firecracker.Pair | None) -> None:
    recipe = firecracker.own_recipe(pair) if pair else firecracker.RECIPE
    build = partial(firecracker.pack, pair) if pair else partial(firecracker.fetch, parts.task)
    parts.program("firecracker", recipe, build, cached=not pair, version=firecracker.version)
    install_kernel(parts)


def _is_proven(parts: Parts) -> bool:
    return parts.installed.firecracker is not None and not parts.installed.firecracker.cause


def _try(parts: Parts, fingerprint: str) -> tuple[Verdict, str]:
    """The verdict, and what was done if it worked."""
    settings, boot_id = parts.task.settings, linux.boot_id()
    # Where it has worked, a busy moment must not cost new sandboxes their stronger boundary.
    seconds = None if _is_proven(parts) else settings.kvm_trial_seconds
    try:
        done = trials.run(settings, parts.installed, RuntimeName.FIRECRACKER, seconds)
    except TimeoutError as error:
        cause = f"/dev/kvm opens, but a trial microVM failed: {error}"
        return Verdict(fingerprint, boot_id, cause, _TRY_AGAIN, hung=True), ""
    except OSError as error:
        return Verdict(fingerprint, boot_id, f"a trial microVM failed: {error}", _MEND), ""
    except SpaceError as error:
        # A lack of room says nothing about KVM. With no fingerprint, the next start tries again.
        lasting = "" if error.code is Code.CAPACITY_UNAVAILABLE else fingerprint
        return Verdict(lasting, boot_id, f"a trial microVM failed: {error.message}", _MEND), ""
    return Verdict(fingerprint, boot_id, None), done


def _failure_stands(known: Verdict | None, fingerprint: str) -> bool:
    """A reboot may have changed the firmware's or the hypervisor's settings."""
    return bool(
        known and known.cause and (known.fingerprint, known.boot_id) == (fingerprint, linux.boot_id())
    )


def _settle(parts: Parts, again: bool) -> None:
    known, before = parts.installed.firecracker, parts.installed.parts
    if obstacle := _obstacle(parts.task.settings):
        parts.note(firecracker=obstacle)
        return
    pair = firecracker.own(parts.task)
    fingerprint = _fingerprint(parts, pair)
    if known and _failure_stands(known, fingerprint) and (known.hung or not again):
        return
    worked = _is_proven(parts) and _is_complete(parts)
    unchanged = worked and known is not None and known.fingerprint == fingerprint
    if unchanged and not again:
        return
    try:
        _install(parts, pair)
    except SpaceError as error:
        if not _is_complete(parts):
            parts.note(firecracker=Verdict(fingerprint, linux.boot_id(), error.message, _PROVIDE))
            return
        say(f"{error.message}. {_AS_BEFORE}")
    if unchanged and parts.installed.parts == before:
        return
    verdict, _ = _try(parts, fingerprint)
    if verdict.cause and worked and parts.installed.parts != before:
        say(f"with the new programs, {verdict.cause}. {_AS_BEFORE}")
        parts.note(parts=before)
        verdict, _ = _try(parts, fingerprint if verdict.fingerprint else "")
    if verdict.fingerprint or not worked:
        parts.note(firecracker=verdict)


def set_up(parts: Parts, *, fetch_again: bool) -> None:
    """Leaves a verdict. A download or a trial that has failed is repeated only with `fetch_again`."""
    before = parts.installed.firecracker
    _settle(parts, fetch_again)
    verdict = parts.installed.firecracker
    news = verdict != before or fetch_again
    if verdict and verdict.cause and news and RuntimeName.GVISOR in parts.task.settings.runtimes:
        say(f"sandboxes will run on gVisor and not on Firecracker, since {verdict.cause}")


def make_drives(parts: Parts) -> None:
    """Ahead of the first create, which would otherwise wait for them."""
    for template in parts.installed.templates.values():
        obtain = partial(Drives(parts.home).obtain, template.release.image.layers, parts.installed)
        asyncio.run(in_own_thread(obtain))


def _release(installed: Installed) -> Finding:
    version = installed.parts["firecracker"].version
    detail = f"{version}, with the guest kernel {installed.parts['kernel'].version}"
    if versions.is_out_of_support(versions.parse(version), date.today()):
        remedy = "It gets no security fixes. Put a current release on PATH or in SPACE_FIRECRACKER"
        return Finding("firecracker", "warning", f"{detail}: this release is out of support", remedy)
    return Finding("firecracker", "ok", detail)


def _advice(settings: Settings) -> Iterator[Finding]:
    """Upstream's, for hosts that run several tenants' code."""
    for path, what, remedy in (
        ("/sys/devices/system/cpu/smt/active", "guests share cores through SMT", "Boot with nosmt"),
        ("/sys/kernel/mm/ksm/run", "KSM merges pages, which is a side channel", "Turn KSM off"),
    ):
        if Path(path).exists() and Path(path).read_text().strip() == "1":
            yield Finding("microVM host", "warning", what, remedy)
    if len(Path("/proc/swaps").read_text().splitlines()) > 1:
        yield Finding("microVM host", "warning", "swap is on, and may keep guests' data", "Turn swap off")
    if not Cgroup.base(settings.cgroup_parent).v2:
        yield Finding("microVM host", "warning", "wakes are slow on cgroup v1", "Boot with cgroup v2")


def findings(parts: Parts, *, again: bool) -> Iterator[Finding]:
    """A success is proved anew. A trial that took its whole deadline is repeated only with `again`."""
    settings = parts.task.settings

    def failure(verdict: Verdict, note: str = "") -> Finding:
        needed = RuntimeName.GVISOR not in settings.runtimes
        return Finding("microVM", "failed" if needed else "warning", f"{verdict.cause}{note}", verdict.remedy)

    if obstacle := _obstacle(settings):
        yield failure(obstacle)
        return
    try:
        fingerprint = _fingerprint(parts, firecracker.own(parts.task))
    except SpaceError as error:
        yield Finding(
            "firecracker", "failed", error.message, "Point it at upstream's firecracker, or unset it"
        )
        return
    known = parts.installed.firecracker
    if not _is_complete(parts) or "agent" not in parts.installed.parts:
        unset = Finding("microVM", "not run", "Firecracker is not set up in this home", SET_UP)
        yield failure(known) if known and known.cause else unset
        return
    yield _release(parts.installed)
    if known and known.hung and _failure_stands(known, fingerprint) and not again:
        yield failure(known, " (remembered)")
        return
    # Under the fingerprint that it had: what has changed since is for set-up to install, and to try.
    verdict, done = _try(parts, known.fingerprint if known else "")
    if verdict.cause and _is_proven(parts) and not again:
        remedy = "It has worked before, and stays the default. With --again, this verdict would replace that"
        yield Finding("microVM", "failed", verdict.cause, remedy)
        return
    parts.note(firecracker=verdict)
    if verdict.cause:
        yield failure(verdict)
    else:
        yield Finding("microVM", "ok", done)
        yield from _advice(settings)
