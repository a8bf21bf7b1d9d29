"""Brings a home up to date. Each part lands whole or not at all, so an interrupted set-up resumes."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from spacebox.host import files, packages, preflight
from spacebox.host.home import Home
from spacebox.host.progress import say
from spacebox.host.tasks import Task
from spacebox.model.errors import excerpt, invalid, unmet
from spacebox.model.limits import MIB
from spacebox.provision import checks, programs, seed
from spacebox.provision.cache import Builder, Cache, digest_of, is_whole
from spacebox.provision.debian import Debian
from spacebox.worker import linux
from spacebox.worker.installed import Installed, Part, folder_of
from spacebox.worker.runtimes.gvisor import versions
from spacebox.worker.unpack import BadArchive, Unpacked, unpack

_LARGEST_PART = 8192 * MIB


@contextmanager
def turn(task: Task) -> Iterator[Home]:
    """Makes the home's folders, and keeps other set-ups out."""
    home = Home(task.settings.home)
    files.make_folder(home.root, owner=task.owner)
    files.make_folder(home.run, 0o755)
    with files.lock(home.setup_lock, lambda: say("waiting for another set-up of this home")):
        for folder in (home.worker, home.layers, home.programs, home.instances, home.snapshots, home.trials):
            files.make_folder(folder)
        yield home


def own_runsc(task: Task) -> Path | None:
    """The host's own runsc, if it is to be preferred to Debian's."""
    named = task.settings.runsc
    binary = named or (Path(task.runsc_on_path) if task.runsc_on_path else None)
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


class _Setup:
    def __init__(self, task: Task, home: Home) -> None:
        self._task = task
        self._home = home
        self._cache = Cache(task.settings.cache, task.owner)
        self._debian = Debian(task.settings.debian_mirror, task.proxies)
        self._scratch = home.worker / "scratch"
        self.installed = Installed.load(home)

    def _has(self, root: Path, name: str, recipe: str) -> bool:
        part = self.installed.parts.get(name)
        return part is not None and part.recipe == recipe and folder_of(root, part.digest).is_dir()

    def _note(self, name: str, recipe: str, digest: str, **changes: object) -> None:
        parts = self.installed.parts | {name: Part(recipe, digest)}
        self.installed = replace(self.installed, parts=parts, **changes)  # type: ignore[arg-type]
        self.installed.save(self._home)

    def _unpack(self, archive: Path, root: Path, expected: str | None) -> Unpacked:
        partial_folder = self._scratch / "unpacked"
        files.remove(partial_folder)
        files.make_folder(partial_folder, 0o755)
        with archive.open("rb") as file:
            unpacked = unpack(file, partial_folder, _LARGEST_PART)
        if expected not in (None, unpacked.digest):
            raise BadArchive("its digest is wrong")
        if not folder_of(root, unpacked.digest).is_dir():
            linux.sync_filesystem(partial_folder)
            partial_folder.rename(folder_of(root, unpacked.digest))
            files.sync(root)
        return unpacked

    def _from_cache(self, root: Path, name: str, recipe: str, build: Builder) -> Unpacked:
        def with_tools(archive: Path, scratch: Path) -> None:
            packages.install(packages.missing(packages.FOR_BUILDING), self._home, self._task.owner)
            build(archive, scratch)

        archive = self._cache.obtain(name, recipe, with_tools)
        try:
            return self._unpack(archive, root, digest_of(archive))
        except (BadArchive, FileNotFoundError) as error:
            if is_whole(archive):
                raise unmet(f"cannot unpack {archive} into {self._home.root}: {error}") from None
        say(f"{archive} is damaged; making it again")
        archive.unlink(missing_ok=True)
        return self._from_cache(root, name, recipe, build)

    def _from_here(self, build: Builder) -> Unpacked:
        build(self._scratch / "part.tar", self._scratch)
        return self._unpack(self._scratch / "part.tar", self._home.programs, None)

    def programs(self) -> None:
        root = self._home.programs
        binary = own_runsc(self._task)
        recipe = programs.own_runsc_recipe(binary) if binary else programs.RUNSC_RECIPE
        if not self._has(root, "runsc", recipe):
            if binary:
                digest = self._from_here(partial(programs.pack_runsc, binary)).digest
            else:
                digest = self._from_cache(
                    root, "runsc", recipe, partial(programs.fetch_runsc, self._debian)
                ).digest
            self._note(
                "runsc",
                recipe,
                digest,
                runsc_version=programs.runsc_version(folder_of(root, digest) / "runsc"),
            )
        if not self._has(root, "interpreter", recipe := programs.INTERPRETER_RECIPE):
            fetch = partial(programs.fetch_interpreter, self._debian)
            self._note("interpreter", recipe, self._from_cache(root, "interpreter", recipe, fetch).digest)
        interpreter = self.installed.parts["interpreter"].digest
        if not self._has(root, "agent", recipe := programs.agent_recipe(interpreter)):
            self._note(
                "agent",
                recipe,
                self._from_here(partial(programs.pack_agent, folder_of(root, interpreter))).digest,
            )

    def seed(self) -> None:
        root = self._home.layers
        if not self._has(root, seed.NAME, seed.RECIPE):
            unpacked = self._from_cache(root, seed.NAME, seed.RECIPE, partial(seed.build, self._debian))
            template = seed.describe(folder_of(root, unpacked.digest), unpacked)
            self._note(
                seed.NAME,
                seed.RECIPE,
                unpacked.digest,
                templates=self.installed.templates | {seed.NAME: template},
            )

    @contextmanager
    def scratch(self) -> Iterator[None]:
        files.remove(self._scratch)
        self._scratch.mkdir()
        try:
            yield
        finally:
            files.remove(self._scratch)


def run(task: Task, templates: Sequence[str] = (), *, thorough: bool = True) -> Installed:
    """Each check comes before the long work that it could spare.

    Without `thorough`, the trial sandbox is left out unless something had to be installed.
    """
    for name in templates:
        if name.removesuffix(":latest") != seed.NAME:
            raise invalid(f"{excerpt(name)} is not a system template; there is only {seed.NAME}")
    os.umask(0o022)
    preflight.insist(preflight.findings(task.settings))
    with turn(task) as home:
        setup = _Setup(task, home)
        before = setup.installed
        if thorough or not before.templates:
            preflight.insist(checks.of_kernel(task.settings))
        wanted = packages.FOR_SERVING
        if not before.templates and not Cache(task.settings.cache, task.owner).find(seed.NAME, seed.RECIPE):
            wanted = wanted | packages.FOR_BUILDING
        packages.install(packages.missing(wanted), home, task.owner)
        with setup.scratch():
            setup.programs()
            if thorough or setup.installed != before or not before.templates:
                preflight.insist(checks.of_sandboxes(task.settings, setup.installed))
            setup.seed()
        return setup.installed
