"""SPACE_CACHE: one tar for each part, named by recipe and digest. Any of it may vanish at any time."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from spacebox.host import files
from spacebox.host.progress import say

_ENTRY = re.compile(r"[a-z]+-[0-9a-f]{12}-[0-9a-f]{64}\.tar|building")

Builder = Callable[[Path, Path], None]
"""Writes the tar that its first argument names, and may use the second as a scratch folder."""


def recipe_of(*ingredients: object) -> str:
    return hashlib.sha256(repr(ingredients).encode()).hexdigest()[:12]


def digest_of(archive: Path) -> str:
    return "sha256:" + archive.stem.rpartition("-")[2]


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_whole(archive: Path) -> bool:
    return archive.exists() and digest_of(archive) == f"sha256:{_hash(archive)}"


class Cache:
    def __init__(self, root: Path, owner: files.Owner) -> None:
        self._root = root
        self._owner = owner

    def find(self, name: str, recipe: str) -> Path | None:
        return next(self._root.glob(f"{name}-{recipe}-*.tar"), None)

    def entries(self) -> list[Path]:
        return sorted(path for path in self._root.glob("*") if _ENTRY.fullmatch(path.name))

    @contextmanager
    def _turn(self) -> Iterator[None]:
        files.make_folder(self._root, 0o755, self._owner)
        with files.lock(self._root, lambda: say("waiting for another set-up that shares this cache")):
            yield

    def obtain(self, name: str, recipe: str, build: Builder) -> Path:
        if found := self.find(name, recipe):
            return found
        with self._turn():
            if found := self.find(name, recipe):
                return found
            scratch = self._root / "building"
            files.remove(scratch)
            scratch.mkdir(0o700)
            try:
                archive = scratch / f"{name}.tar"
                build(archive, scratch)
                os.chown(archive, *self._owner)
                archive.chmod(0o644)
                files.sync(archive)
                return archive.rename(self._root / f"{name}-{recipe}-{_hash(archive)}.tar")
            finally:
                files.remove(scratch)
