"""Puts parts into a home. Each lands whole or not at all, so an interrupted set-up resumes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from spacebox.host import files, packages
from spacebox.host.home import Home
from spacebox.host.progress import say
from spacebox.host.tasks import Task
from spacebox.model.errors import unmet
from spacebox.model.limits import MIB
from spacebox.model.templates import Layer
from spacebox.provision.cache import Builder, Cache, digest_of, is_whole
from spacebox.provision.debian import Debian
from spacebox.worker import linux
from spacebox.worker.installed import Installed, Part, folder_of
from spacebox.worker.layers.children import Refused
from spacebox.worker.layers.unpack import unpack

_LARGEST_PART = 8192 * MIB


class Parts:
    """Use it while holding the set-up's turn."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.home = Home(task.settings.home)
        self.debian = Debian(task.settings.debian_mirror, task.proxies)
        self.installed = Installed.load(self.home)
        self._cache = Cache(task.settings.cache, task.owner)

    def has(self, root: Path, name: str, recipe: str) -> bool:
        part = self.installed.parts.get(name)
        return part is not None and part.recipe == recipe and folder_of(root, part.digest).is_dir()

    def note(self, **changes: Any) -> None:
        self.installed = replace(self.installed, **changes)
        self.installed.save(self.home)

    def need_packages(self, wanted: dict[str, str]) -> None:
        packages.install(packages.missing(wanted), self.home, self.task.owner)

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        scratch = self.home.worker / "scratch"
        files.remove(scratch)
        scratch.mkdir()
        try:
            yield scratch
        finally:
            files.remove(scratch)

    def _unpack(self, archive: Path, scratch: Path, root: Path, expected: str | None) -> Layer:
        partial = scratch / "unpacked"
        files.make_folder(partial, 0o755)
        with archive.open("rb") as file:
            unpacked = unpack(file, partial, _LARGEST_PART)
        if expected not in (None, unpacked.digest):
            raise Refused("its digest is wrong")
        if not folder_of(root, unpacked.digest).is_dir():
            linux.sync_filesystem(partial)
            partial.rename(folder_of(root, unpacked.digest))
            files.sync(root)
        return unpacked

    def from_cache(self, root: Path, name: str, recipe: str, build: Builder) -> Layer:
        archive = self._cache.obtain(name, recipe, build)
        try:
            with self._scratch() as scratch:
                return self._unpack(archive, scratch, root, digest_of(archive))
        except (Refused, FileNotFoundError) as error:
            if is_whole(archive):
                raise unmet(f"cannot unpack {archive} into {self.home.root}: {error}") from None
        say(f"{archive} is damaged; making it again")
        archive.unlink(missing_ok=True)
        return self.from_cache(root, name, recipe, build)

    def from_debian(self, build: Callable[[Debian, Path, Path], None], **tools: str) -> Builder:
        """`tools` are the programs that it needs besides mmdebstrap, each with its package."""

        def with_tools(archive: Path, scratch: Path) -> None:
            self.need_packages(packages.FOR_BUILDING | tools)
            build(self.debian, archive, scratch)

        return with_tools

    def program(
        self,
        name: str,
        recipe: str,
        build: Builder,
        *,
        cached: bool,
        version: Callable[[Path], str] | None = None,
    ) -> None:
        """`version` reads that from the program's folder."""
        root = self.home.programs
        if self.has(root, name, recipe):
            return
        if cached:
            digest = self.from_cache(root, name, recipe, build).digest
        else:
            with self._scratch() as scratch:
                build(scratch / "part.tar", scratch)
                digest = self._unpack(scratch / "part.tar", scratch, root, None).digest
        part = Part(recipe, digest, version(folder_of(root, digest)) if version else "")
        self.note(parts=self.installed.parts | {name: part})
