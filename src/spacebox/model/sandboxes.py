"""A sandbox, and the request that makes one."""

from dataclasses import dataclass, field
from datetime import datetime

from spacebox.model import limits
from spacebox.model.egress.policy import Egress
from spacebox.model.errors import SpaceError
from spacebox.model.idle import IdlePolicy
from spacebox.model.shapes import Resources, RuntimeName, Shape, Size
from spacebox.model.states import Failure, State, not_running
from spacebox.model.templates import Image, parse_reference


@dataclass(frozen=True)
class SandboxSpec:
    template: str
    runtime: RuntimeName | None
    name: str | None
    env: dict[str, str]
    metadata: dict[str, limits.MetadataValue]
    resources: Resources
    idle: IdlePolicy | None

    def check(self, largest: Size) -> None:
        parse_reference(self.template)
        limits.check_text(self.name or "", limits.NAME_BYTES, "name")
        limits.check_sandbox_env(self.env)
        limits.check_metadata(self.metadata)
        self.resources.check(largest)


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
    failure: Failure | None = None
    idle_deadline: datetime | None = None
    egress: Egress = field(default_factory=Egress)

    def not_running(self) -> SpaceError:
        cause = f": {self.failure.message}" if self.failure else ""
        return not_running(self.id, self.state, f"the sandbox is {self.state}{cause}")


@dataclass(frozen=True)
class SandboxFilter:
    states: tuple[str, ...] = ()
    metadata: tuple[tuple[str, str], ...] = ()
