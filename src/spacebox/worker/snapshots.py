"""Snapshots on this host. A folder under its final name is whole and on disk."""

import logging
import secrets
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from spacebox.host import files
from spacebox.model.errors import SpaceError, unmet
from spacebox.wire import codec
from spacebox.wire.worker import SnapshotReport
from spacebox.worker import checksums, disks
from spacebox.worker.machine import Machine
from spacebox.worker.records import DISK, LAYER, Binding, Build

log = logging.getLogger(__name__)

SPENT = "spent"
"""Marks one whose guest has run on. What it remembers of its volumes' blocks is no longer true.

The copy in the blob store has no such mark.
"""

_MANIFEST = "manifest.json"
# So that the children of one fork do not each read all of it again.
_TRUSTED_SECONDS = 60


@dataclass(frozen=True)
class Snapshot:
    id: str
    binding: Binding
    build: Build
    machine: Machine
    key: str
    memory_bytes: int
    """What the instance held on the host."""
    kernel_bytes: int
    """The part of that which its kernel held."""
    shared: bool = False
    """It stands by itself, and is not where its sandbox has come to rest."""
    has_memory: bool = True
    checksums: dict[str, str] = field(default_factory=dict)
    size_bytes: int = 0
    realm: str = ""
    """Of a base snapshot."""
    format: int = 1

    @property
    def disk(self) -> str | None:
        """The file that a boot starts from. A kill on gVisor may have left none."""
        if self.build.shape.runtime.has_own_disk:
            return DISK
        return LAYER if LAYER in self.checksums else None

    def report(self) -> SnapshotReport:
        generation = None if self.shared else self.binding.generation
        has_disk = self.has_memory or self.disk is not None
        return SnapshotReport(self.id, generation, self.size_bytes, self.has_memory, has_disk)


def cannot_restore(build: Build, reason: str) -> SpaceError:
    message = f"the sandbox's memory cannot be restored here: {reason}. Its snapshot is kept"
    if build.shape.runtime.has_own_disk:
        message += ". `spacebox boot`, or POST /v1/sandboxes/{id}:boot, starts it from its disk"
    return unmet(message, "snapshot_not_restorable")


def read_manifest(folder: Path) -> Snapshot:
    return codec.decode(Snapshot, (folder / _MANIFEST).read_bytes())


class Snapshots:
    def __init__(self, root: Path) -> None:
        self._root = root
        self.known: dict[str, Snapshot] = {}
        self.unreadable: set[str] = set()
        self._aside: list[Path] = []
        self._damaged: set[str] = set()
        self._checked: dict[Path, tuple[float, int, int]] = {}
        for folder in root.iterdir():
            if folder.suffix == ".partial":
                files.remove(folder)
                continue
            try:
                self.known[folder.name] = read_manifest(folder)
            except (OSError, ValueError) as error:
                log.error("the snapshot %s cannot be read, and is left alone: %s", folder.name, error)
                self.unreadable.add(folder.name)

    def folder(self, snapshot_id: str) -> Path:
        return self._root / snapshot_id

    def partial(self, snapshot_id: str) -> Path:
        return self._root / f"{snapshot_id}.partial"

    def get(self, snapshot_id: str) -> Snapshot:
        if snapshot := self.known.get(snapshot_id):
            return snapshot
        raise unmet("the sandbox's snapshot is not on this host", "snapshot_lost")

    def is_damaged(self, snapshot_id: str) -> bool:
        """As far as has been found."""
        return snapshot_id in self.unreadable or snapshot_id in self._damaged

    def is_spent(self, snapshot_id: str) -> bool:
        return (self.folder(snapshot_id) / SPENT).exists()

    def of(self, sandbox_id: str) -> list[Snapshot]:
        """Without the shared ones."""
        known = list(self.known.values())
        return [each for each in known if each.binding.sandbox_id == sandbox_id and not each.shared]

    def sandboxes_at_rest(self) -> set[str]:
        return {each.binding.sandbox_id for each in list(self.known.values()) if not each.shared}

    def _publish(self, snapshot: Snapshot) -> None:
        partial = self.partial(snapshot.id)
        files.replace(partial / _MANIFEST, codec.encode(snapshot))
        partial.rename(self.folder(snapshot.id))
        files.sync(self._root)
        self.known[snapshot.id] = snapshot

    def _note_checked(self, file: Path) -> None:
        now, status = time.monotonic(), file.stat()
        recent = {path: entry for path, entry in list(self._checked.items()) if entry[0] > now}
        self._checked = recent | {file: (now + _TRUSTED_SECONDS, status.st_size, status.st_mtime_ns)}

    def commit(self, snapshot: Snapshot) -> None:
        """Once this has returned, the snapshot survives a power cut."""
        written = list(self.partial(snapshot.id).iterdir())
        with ThreadPoolExecutor(max(1, len(written))) as threads:
            syncs = [threads.submit(files.sync, file) for file in written]
            sums = {file.name: checksums.of(file) for file in written}
            for sync in syncs:
                sync.result()
        size = sum(map(disks.used_bytes, written))
        self._publish(replace(snapshot, checksums=sums, size_bytes=size))
        for name in sums:
            self._note_checked(self.folder(snapshot.id) / name)

    def adopt(self, snapshot: Snapshot, folder: Path) -> None:
        """From the blob store, also in the place of a damaged copy. Its files are on disk."""
        old = self.partial(secrets.token_hex(8))
        for file in folder.iterdir():
            file.chmod(0o600 if file.name == _MANIFEST or not snapshot.build.drives else 0o444)
        if self.is_spent(snapshot.id):
            (folder / SPENT).touch()
        files.sync(folder)
        with suppress(FileNotFoundError):
            self.folder(snapshot.id).rename(old)
        folder.rename(self.folder(snapshot.id))
        files.sync(self._root)
        self.known[snapshot.id] = snapshot
        self._forget_damage(snapshot.id)
        files.remove(old)

    def _forget_damage(self, snapshot_id: str) -> None:
        self._damaged.discard(snapshot_id)
        self.unreadable.discard(snapshot_id)

    def set_aside(self, snapshot_id: str) -> None:
        """It does not wait, so nobody can take it up meanwhile. `sweep` frees the disk."""
        if snapshot_id in self.known and not self.is_spent(snapshot_id):
            self.known.pop(snapshot_id, None)
            self._forget_damage(snapshot_id)
            with suppress(FileNotFoundError):
                self._aside.append(self.folder(snapshot_id).rename(self.partial(secrets.token_hex(8))))

    def sweep(self) -> None:
        while self._aside:
            files.remove(self._aside.pop())

    def share(self, source_id: str, snapshot_id: str) -> None:
        """The files are the same ones, under a second name."""
        self.verify(source := self.get(source_id))
        try:
            self.partial(snapshot_id).mkdir(0o700)
            for file in self.folder(source_id).iterdir():
                if file.name != _MANIFEST:
                    disks.link(file, self.partial(snapshot_id) / file.name)
                    files.sync(self.partial(snapshot_id) / file.name)
            self._publish(replace(source, id=snapshot_id, shared=True))
        except BaseException:
            self.remove(snapshot_id)
            raise

    def _damage(self, file: Path, checksum: str) -> str | None:
        try:
            status, (until, *stamp) = file.stat(), self._checked.get(file, (0.0,))
        except FileNotFoundError:
            return f"its file {file.name} is gone"
        if until < time.monotonic() or stamp != [status.st_size, status.st_mtime_ns]:
            if checksums.of(file) != checksum:
                return f"its file {file.name} is damaged, and does not match its checksum"
            self._note_checked(file)
        return None

    def verify(self, snapshot: Snapshot, names: Collection[str] | None = None) -> None:
        for name, checksum in snapshot.checksums.items():
            if (names is None or name in names) and (
                damage := self._damage(self.folder(snapshot.id) / name, checksum)
            ):
                self._damaged.add(snapshot.id)
                if name in (DISK, LAYER):
                    raise unmet(f"the snapshot cannot be used: {damage}. It is kept", "snapshot_damaged")
                raise cannot_restore(snapshot.build, damage)

    def remove(self, snapshot_id: str) -> None:
        if self.folder(snapshot_id).exists():
            self.folder(snapshot_id).rename(self.partial(snapshot_id))
        self.known.pop(snapshot_id, None)
        self._forget_damage(snapshot_id)
        files.remove(self.partial(snapshot_id))
