"""Brings a home up to date."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from spacebox.host import files, packages, preflight
from spacebox.host.home import Home
from spacebox.host.progress import say
from spacebox.host.tasks import Task
from spacebox.model import built_ins
from spacebox.model.errors import excerpt, invalid, unmet
from spacebox.model.shapes import RuntimeName
from spacebox.provision import checks, microvms, programs, seed, terminal, workbenches
from spacebox.provision.cache import Cache
from spacebox.provision.parts import Parts
from spacebox.worker.installed import Installed, Part, folder_of
from spacebox.worker.runtimes.gvisor import versions


@contextmanager
def turn(task: Task) -> Iterator[Home]:
    """Makes the home's folders, and keeps other set-ups out."""
    home = Home(task.settings.home)
    files.make_folder(home.root, owner=task.owner)
    files.make_folder(home.run, 0o755)
    with files.lock(home.setup_lock, lambda: say("waiting for another set-up of this home")):
        for folder in (
            home.worker,
            home.layers,
            home.programs,
            home.drives,
            home.instances,
            home.snapshots,
            home.trials,
        ):
            files.make_folder(folder)
        yield home


def own_runsc(task: Task) -> Path | None:
    """The host's own runsc, if it is to be preferred to Debian's."""
    named = task.settings.runsc
    binary = named or (Path(task.on_path["runsc"]) if "runsc" in task.on_path else None)
    if binary is None:
        return None
    try:
        version = programs.runsc_version(binary)
        released = versions.release_date(version)
        if released is None or released >= versions.OLDEST:
            return binary.resolve()
        problem = f"is version {version}, and spacebox needs one from {versions.OLDEST} or later"
    except OSError as error:
        problem = f"does not run ({error})"
    if named:
        raise unmet(f"SPACE_RUNSC: {binary} {problem}")
    return None


def _runsc(parts: Parts) -> None:
    binary = own_runsc(parts.task)
    parts.program(
        "runsc",
        programs.own_runsc_recipe(binary) if binary else programs.RUNSC_RECIPE,
        partial(programs.pack_runsc, binary) if binary else parts.from_debian(programs.fetch_runsc),
        cached=not binary,
        version=lambda folder: programs.runsc_version(folder / "runsc"),
    )


def _agent(parts: Parts) -> None:
    fetch = parts.from_debian(programs.fetch_interpreter)
    parts.program("interpreter", programs.INTERPRETER_RECIPE, fetch, cached=True)
    interpreter = parts.installed.parts["interpreter"].digest
    pack = partial(programs.pack_agent, folder_of(parts.home.programs, interpreter))
    parts.program("agent", programs.agent_recipe(interpreter), pack, cached=False)


def _seed(parts: Parts) -> None:
    root = parts.home.layers
    if not parts.has(root, seed.NAME, seed.RECIPE):
        unpacked = parts.from_cache(root, seed.NAME, seed.RECIPE, parts.from_debian(seed.build))
        template = seed.describe(folder_of(root, unpacked.digest), unpacked)
        parts.note(
            parts=parts.installed.parts | {seed.NAME: Part(seed.RECIPE, unpacked.digest)},
            templates=parts.installed.templates | {seed.NAME: template},
        )


def _firecracker(parts: Parts, fetch_again: bool) -> bool:
    """Returns whether it works. It must, if nothing else is allowed."""
    microvms.set_up(parts, fetch_again=fetch_again)
    verdict = parts.installed.firecracker
    if verdict and verdict.cause and RuntimeName.GVISOR not in parts.task.settings.runtimes:
        raise unmet(f"SPACE_RUNTIMES allows only Firecracker, and {verdict.cause}. {verdict.remedy}")
    return verdict is not None and not verdict.cause


def _known(text: str) -> str:
    if (name := text.removesuffix(":latest")) not in built_ins.NAMES:
        raise invalid(f"{excerpt(text)} is not a system template; there are {', '.join(built_ins.NAMES)}")
    return built_ins.ON_DEMAND.get(name, name)


def add_template(task: Task, name: str) -> None:
    """To a home that is set up."""
    os.umask(0o022)
    with turn(task):
        workbenches.MAKERS[_known(name)](Parts(task))


def run(
    task: Task,
    templates: Sequence[str] = (),
    *,
    thorough: bool = True,
    fetch_again: bool = False,
    console: bool = True,
) -> Installed:
    """Each check comes before the long work that it could spare.

    Without `thorough`, the trial sandbox is left out unless something had to be installed.
    """
    names = list(map(_known, templates))
    os.umask(0o022)
    preflight.insist(preflight.findings(task.settings))
    settings = task.settings
    with turn(task):
        parts = Parts(task)
        before = parts.installed
        if thorough or not before.templates:
            preflight.insist(checks.of_kernel(settings))
        wanted = packages.FOR_SERVING
        if fetch_again and packages.has("apt-get"):  # else the worker installs it for the first pull
            wanted = wanted | packages.FOR_PULLING
        if not before.templates and not Cache(settings.cache, task.owner).find(seed.NAME, seed.RECIPE):
            wanted = wanted | packages.FOR_BUILDING
        parts.need_packages(wanted)
        if RuntimeName.GVISOR in settings.runtimes:
            _runsc(parts)
        _agent(parts)
        if thorough or parts.installed != before or not before.templates:
            preflight.insist(checks.of_network(settings))
            if RuntimeName.GVISOR in settings.runtimes:
                preflight.insist(checks.of_gvisor(settings, parts.installed))
        on_kvm = RuntimeName.FIRECRACKER in settings.runtimes and _firecracker(parts, fetch_again)
        _seed(parts)
        if thorough and console:
            terminal.set_up(parts)
        for name in dict.fromkeys((*names, *parts.installed.templates)):
            if name in workbenches.MAKERS:
                workbenches.MAKERS[name](parts)
        if on_kvm:
            microvms.make_drives(parts)
        return parts.installed
