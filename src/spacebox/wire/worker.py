"""The calls that control makes to a worker: one connection each, and all idempotent."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field

from spacebox.model.fleet import Offer
from spacebox.model.parcels import Kind
from spacebox.model.sandboxes import Sample
from spacebox.model.shapes import Shape
from spacebox.model.states import Failure
from spacebox.model.templates import Image, Release
from spacebox.model.volumes import Mount
from spacebox.wire import gateway, layers, parcels, pools
from spacebox.wire.grants import Grant

REPLY_BYTES = 64 * 1024 * 1024
CALL_BYTES = 128 * 1024 * 1024  # room for the names of a million layers
WATCH_SECONDS = 30

# The worker makes a path of this, as root.
SnapshotId = Annotated[str, Field(pattern=r"^snap_[0-9a-f-]{36}$")]


@dataclass(frozen=True)
class Describe:
    """Answered with a Description."""

    call: Literal["describe"] = "describe"


@dataclass(frozen=True)
class Gauge:
    """Answered with its Load."""

    call: Literal["gauge"] = "gauge"


@dataclass(frozen=True)
class Watch:
    """Answered with an Inventory once it differs from `version`, or after WATCH_SECONDS."""

    version: str | None
    call: Literal["watch"] = "watch"


@dataclass(frozen=True)
class Inspect:
    """Answered with the sandbox's Holdings."""

    sandbox_id: str
    snapshot_id: str | None = None
    """A shared one that is to be among them, if it is here."""
    call: Literal["inspect"] = "inspect"


@dataclass(frozen=True)
class Govern:
    """Put the grant and the CPU limit in force."""

    sandbox_id: str
    generation: int
    grant: Grant
    cpus: int
    call: Literal["govern"] = "govern"


@dataclass(frozen=True)
class AskGateway:
    """Answered with a socket on which the gateway's answer will come."""

    question: Annotated[gateway.Question, Field(discriminator="call")]
    call: Literal["ask_gateway"] = "ask_gateway"


@dataclass(frozen=True)
class Start:
    """Boot an instance, or restore one from the snapshot, and bind it. Answered with Started."""

    sandbox_id: str
    generation: int
    shape: Shape
    image: Image
    env: dict[str, str]
    grant: Grant
    snapshot_id: SnapshotId | None
    from_disk: bool = False
    """Boot on the disk of the snapshot, or without one on that of the sandbox's ended instance."""
    cpus: int | None = None
    """The limit, where it differs from the shape's."""
    mounts: tuple[Mount, ...] = ()
    hook: tuple[str, ...] | None = None
    """Runs after a restore."""
    hook_must_succeed: bool = False
    """And so must the apps that are required."""
    realm: str | None = None
    """Of the pool and the base snapshot that may serve it."""
    call: Literal["start"] = "start"


@dataclass(frozen=True)
class Pause:
    sandbox_id: str
    generation: int
    call: Literal["pause"] = "pause"


@dataclass(frozen=True)
class Resume:
    sandbox_id: str
    generation: int
    call: Literal["resume"] = "resume"


@dataclass(frozen=True)
class Suspend:
    """Save the instance and destroy it. If saving fails, it carries on as it was. Answered with a report."""

    sandbox_id: str
    generation: int
    snapshot_id: SnapshotId
    call: Literal["suspend"] = "suspend"


@dataclass(frozen=True)
class Stop:
    """End the processes, keep the disk as a snapshot, and destroy the instance. Answered with a report."""

    sandbox_id: str
    generation: int
    snapshot_id: SnapshotId
    graceful: bool
    call: Literal["stop"] = "stop"


@dataclass(frozen=True)
class Checkpoint:
    """Make a shared snapshot of the instance, which carries on. Answered with a report."""

    sandbox_id: str
    generation: int
    snapshot_id: SnapshotId
    copy_of: SnapshotId | None
    """For a sandbox that has no instance."""
    call: Literal["checkpoint"] = "checkpoint"


@dataclass(frozen=True)
class Verify:
    """Fails unless the snapshot is whole, and can be started from here."""

    snapshot_id: SnapshotId
    call: Literal["verify"] = "verify"


@dataclass(frozen=True)
class MakeVolume:
    volume_id: str
    size_mib: int
    call: Literal["make_volume"] = "make_volume"


@dataclass(frozen=True)
class Collect:
    """Remove shared snapshots and volumes."""

    snapshots: tuple[SnapshotId, ...] = ()
    volumes: tuple[str, ...] = ()
    call: Literal["collect"] = "collect"


@dataclass(frozen=True)
class Measure:
    """Answered with Measures."""

    sandbox_id: str
    generation: int
    call: Literal["measure"] = "measure"


@dataclass(frozen=True)
class Recall:
    """Answered with Samples."""

    sandbox_id: str
    call: Literal["recall"] = "recall"


@dataclass(frozen=True)
class Survey:
    """Answered with Latest."""

    call: Literal["survey"] = "survey"


@dataclass(frozen=True)
class Scrape:
    """Answered with an Exposition."""

    call: Literal["scrape"] = "scrape"


@dataclass(frozen=True)
class Provide:
    """Answered with the SystemTemplate, once set-up has made it."""

    name: str
    call: Literal["provide"] = "provide"


@dataclass(frozen=True)
class Prune:
    """Destroy what the sandbox has on this host, up to `generation` and apart from what is to be kept."""

    sandbox_id: str
    generation: int
    keep_instance: bool = False
    keep_snapshot: str | None = None
    drop_snapshot: SnapshotId | None = None
    """By name, so that one goes too whose manifest cannot be read."""
    call: Literal["prune"] = "prune"


@dataclass(frozen=True)
class Connect:
    """Answered with a socket to the agent, on which the key has been sent."""

    sandbox_id: str
    generation: int
    call: Literal["connect"] = "connect"


Save = Suspend | Stop | Checkpoint
Order = Pause | Resume | Prune | Govern | Verify | MakeVolume | Collect
Call = (
    Describe
    | Gauge
    | Watch
    | Inspect
    | Measure
    | Recall
    | Survey
    | Scrape
    | Provide
    | Connect
    | AskGateway
    | Start
    | Save
    | Order
    | pools.Call
    | layers.Call
    | parcels.Call
)


@dataclass(frozen=True)
class Request:
    call: Annotated[Call, Field(discriminator="call")]
    request_id: str | None = None
    operation_id: str | None = None
    trace: str | None = None
    """These three are for its log."""


@dataclass(frozen=True)
class Done:
    pass


@dataclass(frozen=True)
class SystemTemplate:
    name: str
    description: str
    release: Release
    layer_bytes: tuple[int, ...] = ()
    """Where it has several."""


@dataclass(frozen=True)
class Description:
    offer: Offer
    templates: tuple[SystemTemplate, ...]


class Phase(StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    ENDED = "ended"


@dataclass(frozen=True)
class InstanceReport:
    generation: int
    phase: Phase
    failure: Failure | None
    left_a_disk: bool = False
    """It has ended, and the sandbox can be booted from what it left."""
    egress_version: int | None = None
    """Of the grant that the gateway has acknowledged."""


@dataclass(frozen=True)
class SnapshotReport:
    id: str
    generation: int | None
    """None for one that is shared."""
    size_bytes: int = 0
    has_memory: bool = True
    has_disk: bool = True


@dataclass(frozen=True)
class Measures:
    cpus: int
    cpu_microseconds: int
    shared_memory: int
    task_limit: int
    bytes_sent: int
    bytes_received: int


@dataclass(frozen=True)
class Samples:
    samples: tuple[Sample, ...]


@dataclass(frozen=True)
class Latest:
    samples: dict[str, Sample]
    """By sandbox, of those that have an instance."""


@dataclass(frozen=True)
class Exposition:
    text: str


@dataclass(frozen=True)
class Holdings:
    instance: InstanceReport | None = None
    snapshots: tuple[SnapshotReport, ...] = ()


@dataclass(frozen=True)
class Inventory:
    version: str
    sandboxes: dict[str, Holdings]
    shared: tuple[SnapshotReport, ...] = ()
    volumes: tuple[str, ...] = ()
    layers: tuple[str, ...] = ()


def parcels_of(call: Call) -> list[str]:
    """Those that it works on."""
    stack: tuple[str, ...] = ()
    match call:
        case Start():
            saved = [Kind.SNAPSHOT.of(call.snapshot_id)] if call.snapshot_id else []
            volumes = (Kind.VOLUME.of(each.volume_id) for each in call.mounts)
            return [*saved, *map(Kind.LAYER.of, call.image.layers), *volumes]
        case Verify(snapshot_id) | Checkpoint(copy_of=str(snapshot_id)):
            return [Kind.SNAPSHOT.of(snapshot_id)]
        case parcels.Require(named):
            return list(named)
        case parcels.Send(parcel) | parcels.Take(parcel):
            return [parcel]
        case layers.Read(stack) | layers.Fingerprint(layers.Selection(stack)):
            pass
        case layers.Extract():
            stack = (call.within,)
        case layers.Copy():
            stack = sum((each.stack for each in call.selections), call.onto)
    return list(map(Kind.LAYER.of, stack))
