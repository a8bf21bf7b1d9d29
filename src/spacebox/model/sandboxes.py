"""A sandbox, and the request that makes one."""

import re
from dataclasses import dataclass, field
from datetime import datetime

from spacebox.model import limits, schedule
from spacebox.model.builds import images
from spacebox.model.egress.policy import Egress
from spacebox.model.errors import SpaceError
from spacebox.model.idle import IdlePolicy
from spacebox.model.pools import Started
from spacebox.model.ports import Ingress
from spacebox.model.shapes import Resources, RuntimeName, Shape, Size
from spacebox.model.states import SAVED, Failure, State, not_running
from spacebox.model.templates import Image, parse_reference
from spacebox.model.volumes import Mount


@dataclass(frozen=True)
class SandboxSpec:
    template: str
    """Empty for one that is made from an image, or for a build."""
    runtime: RuntimeName | None
    name: str | None
    env: dict[str, str]
    metadata: dict[str, limits.MetadataValue]
    resources: Resources
    idle: IdlePolicy | None
    lifetime: schedule.Lifetime = field(default_factory=schedule.Lifetime)
    mounts: tuple[Mount, ...] = ()
    restore_hook: tuple[str, ...] | None = None
    queue_seconds: int | None = None
    forked_from: str | None = None
    image: str | None = None
    ingress: Ingress | None = None

    @property
    def template_name(self) -> str:
        return re.split(r"[:@]", self.template)[0]

    def check(self, largest: Size) -> None:
        if self.image is None:
            parse_reference(self.template)
        else:
            images.parse(self.image)
        limits.check_text(self.name or "", limits.NAME_BYTES, "name")
        limits.check_sandbox_env(self.env)
        limits.check_metadata(self.metadata)
        self.resources.check(largest)
        if self.restore_hook:
            limits.check_argv(self.restore_hook, "restore_hook")
        if self.ingress:
            self.ingress.check()


@dataclass(frozen=True)
class Sandbox:
    id: str
    org_id: str
    spec: SandboxSpec
    state: State
    created_at: datetime
    updated_at: datetime
    generation: int = 0
    """Rises with every instance that the sandbox gets, so that the worker can refuse a stale caller."""
    image: Image | None = None
    shape: Shape | None = None
    node_id: str | None = None
    snapshot_id: str | None = None
    """What it next starts from: its own snapshot, or one that stands by itself."""
    failure: Failure | None = None
    egress: Egress = field(default_factory=Egress)
    clocks: schedule.Clocks | None = None
    """None while it waits in the queue, or for its first start."""
    due_at: datetime | None = None
    memory_mib: int = 0
    """0 until it counts against the quotas."""
    snapshot_bytes: int = 0
    """Of its own snapshot."""
    build_id: str | None = None
    """It runs a step of that build, or attends to that volume. No client can see or reach it."""
    started: Started | None = None
    """How it got its last instance."""
    worker_id: str | None = None
    """Who has its instance, or had the last one."""
    # The store works these out.
    unreachable: bool = False
    """That worker is."""
    stored: bool = False
    """The blob store has its snapshot."""

    @property
    def is_cut_off(self) -> bool:
        """Whether all that it needs is not to be had."""
        return self.unreachable and not (self.state in SAVED and self.stored and not self.spec.mounts)

    @property
    def upcoming(self) -> list[schedule.Due]:
        return (
            schedule.upcoming(self.spec.idle, self.spec.lifetime, self.state, self.clocks)
            if self.clocks
            else []
        )

    @property
    def idle_deadline(self) -> datetime | None:
        return next((due.moment for due in self.upcoming if due.idle_seconds), None)

    @property
    def deadline(self) -> datetime | None:
        return next((due.moment for due in self.upcoming if due.reason == schedule.DEADLINE), None)

    def not_running(self) -> SpaceError:
        cause = f": {self.failure.message}" if self.failure else ""
        return not_running(self.id, self.state, f"the sandbox is {self.state}{cause}")


@dataclass(frozen=True)
class SandboxFilter:
    states: tuple[str, ...] = ()
    metadata: tuple[tuple[str, str], ...] = ()
    since: datetime | None = None
    template: str | None = None
    """A name, whatever the tag."""
    oldest_first: bool = False
    search: str | None = None

    def lets_through(self, sandbox: Sandbox) -> bool:
        """As far as the store's query cannot tell."""
        spec = sandbox.spec
        texts = sandbox.id, spec.name, spec.template, spec.image, spec.forked_from
        return self.template in (None, spec.template_name) and (
            not self.search or any(self.search.casefold() in each.casefold() for each in texts if each)
        )


@dataclass(frozen=True)
class Sample:
    """What a sandbox used at one moment, as its host saw it."""

    time: int
    cpus: int
    cpu_share: float
    """Of all its CPUs, since the sample before."""
    memory: int
    cache: int
    disk: int


@dataclass(frozen=True)
class Stats:
    cpus: int
    cpu_microseconds: int
    memory_limit: int
    memory: int
    task_limit: int
    tasks: int
    disk_limit: int
    disk_free: int
    bytes_sent: int
    bytes_received: int
    gateway_reachable: bool
    open_connections: int
    connections: int
    denied_connections: int
    bytes_forwarded: int
