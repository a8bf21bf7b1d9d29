"""Snapshots on this host. A folder under its final name is whole and on disk."""

import logging
from dataclasses import dataclass
from pathlib import Path

from spacebox.host import files
from spacebox.model.errors import SpaceError, unmet
from spacebox.wire import codec
from spacebox.worker.machine import Machine
from spacebox.worker.records import Binding, Build

log = logging.getLogger(__name__)

_MANIFEST = "manifest.json"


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
    format: int = 1


def cannot_restore(build: Build, reason: str) -> SpaceError:
    message = f"the sandbox's memory cannot be restored here: {reason}. Its snapshot is kept"
    if build.shape.runtime.has_own_disk:
        message += ". `spacebox boot`, or POST /v1/sandboxes/{id}:boot, starts it from its disk"
    return unmet(message, "snapshot_not_restorable")


class Snapshots:
    def __init__(self, root: Path) -> None:
        self._root = root
        self.known: dict[str, Snapshot] = {}
        self.unreadable = False
        for folder in root.iterdir():
            if folder.suffix == ".partial":
                files.remove(folder)
                continue
            try:
                self.known[folder.name] = codec.decode(Snapshot, (folder / _MANIFEST).read_bytes())
            except (OSError, ValueError) as error:
                log.error("the snapshot %s cannot be read, and is left alone: %s", folder.name, error)
                self.unreadable = True

    def folder(self, snapshot_id: str) -> Path:
        return self._root / snapshot_id

    def partial(self, snapshot_id: str) -> Path:
        return self._root / f"{snapshot_id}.partial"

    def of(self, sandbox_id: str) -> list[Snapshot]:
        return [
            snapshot for snapshot in list(self.known.values()) if snapshot.binding.sandbox_id == sandbox_id
        ]

    def commit(self, snapshot: Snapshot) -> None:
        partial = self.partial(snapshot.id)
        for file in partial.rglob("*"):
            files.sync(file)
        files.replace(partial / _MANIFEST, codec.encode(snapshot))
        partial.rename(self.folder(snapshot.id))
        files.sync(self._root)
        self.known[snapshot.id] = snapshot

    def remove(self, snapshot_id: str) -> None:
        if self.folder(snapshot_id).exists():
            self.folder(snapshot_id).rename(self.partial(snapshot_id))
        self.known.pop(snapshot_id, None)
        files.remove(self.partial(snapshot_id))
