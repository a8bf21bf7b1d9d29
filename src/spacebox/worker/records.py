"""An instance's record. It is written before anything else exists, and names every resource."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from spacebox.host import files
from spacebox.model.pools import StartPath
from spacebox.model.shapes import Shape
from spacebox.model.states import Failure
from spacebox.model.templates import Image
from spacebox.model.volumes import Mount
from spacebox.wire import codec
from spacebox.wire.worker import Phase
from spacebox.worker.cgroups import Cgroup

# In the folder of an instance or a snapshot, where the runtime `has_own_disk`.
DISK = "disk.ext4"
# In place of that in the snapshot of a stop: the overlay's upper layer, as the guest has packed it.
LAYER = "layer.tar"


@dataclass(frozen=True)
class Build:
    """What is fixed at boot. A restore takes it from the snapshot, whatever has been upgraded since."""

    shape: Shape
    image: Image
    programs: dict[str, str]
    """Digests by name."""
    version: str
    """The runtime's."""
    platform: str
    max_processes: int
    max_open_files: int
    drives: dict[str, str] = field(default_factory=dict)
    guest_kernel: str | None = None
    mounts: tuple[Mount, ...] = ()

    @property
    def writes_volume_blocks(self) -> bool:
        """Its own kernel has a volume's file system mounted for writing."""
        return self.shape.runtime.has_own_disk and any(mount.writable for mount in self.mounts)


@dataclass(frozen=True)
class Binding:
    sandbox_id: str
    generation: int

    def __str__(self) -> str:
        return self.sandbox_id


@dataclass(frozen=True)
class Record:
    boot_id: str
    build: Build
    cgroup: Cgroup
    key: str
    binding: Binding | None = None
    phase: Phase = Phase.RUNNING
    saving: str | None = None
    failure: Failure | None = None
    equipment: str | None = None
    """The digest of what the guest was last given."""
    cpus: int | None = None
    """The limit, where it is below the build's."""
    path: StartPath = StartPath.COLD
    format: int = 1


class Instance:
    def __init__(self, folder: Path, record: Record) -> None:
        self.folder = folder
        self.record = record
        self.netns = folder / "netns"

    @classmethod
    def load(cls, folder: Path) -> "Instance | None":
        """None if the record was never written or cannot be read, as after a power cut."""
        try:
            return cls(folder, codec.decode(Record, (folder / "record.json").read_bytes()))
        except (FileNotFoundError, ValueError):
            return None

    @property
    def cgroup(self) -> Cgroup:
        return self.record.cgroup

    @property
    def build(self) -> Build:
        return self.record.build

    @property
    def left_a_disk(self) -> bool:
        return self.record.phase is Phase.ENDED and (self.folder / DISK).exists()

    def end(self, failure: Failure) -> None:
        """It counts as ended even if that cannot be written down."""
        self.record = replace(self.record, phase=Phase.ENDED, failure=failure)
        self.update()

    def update(self, **changes: Any) -> None:
        """Synced only where something that the record describes outlives a power cut: a sandbox's disk."""
        record = replace(self.record, **changes)
        durable = record.binding is not None and record.build.shape.runtime.has_own_disk
        files.replace(self.folder / "record.json", codec.encode(record), durable=durable)
        if durable and self.record.binding is None:
            files.sync(self.folder.parent)
        self.record = record
