"""The bodies that create and change a sandbox."""

import json
from typing import Annotated, Any

from pydantic import Field

from spacebox.api.e2b import networks
from spacebox.api.e2b.requests import refuse
from spacebox.api.requests import Closed, Items, Map
from spacebox.model.egress import documents
from spacebox.model.egress.policy import Policy
from spacebox.model.errors import invalid
from spacebox.model.idle import IdlePolicy, Source
from spacebox.model.sandboxes import SandboxSpec
from spacebox.model.schedule import Lifetime
from spacebox.model.shapes import Resources
from spacebox.model.states import Action
from spacebox.model.volumes import WantedMount

TIMEOUT_SECONDS = 300

Seconds = Annotated[int, Field(ge=0, le=2**32 - 1)]
Retention = Annotated[int, Field(ge=1, le=2**32 - 1)] | None


class AutoResume(Closed):
    enabled: bool


class VolumeMount(Closed):
    name: str
    path: str


class Create(Closed):
    templateID: str = "base"
    timeout: Seconds = TIMEOUT_SECONDS
    cpuCount: int | None = None
    memoryMB: int | None = None
    autoPause: bool | None = None
    autoPauseMemory: bool | None = None
    autoResume: AutoResume | bool | None = None
    pausedRetentionSeconds: Retention = None
    secure: bool | None = None
    """Every sandbox gets a token, which every SDK then sends."""
    allow_internet_access: bool | None = None
    network: networks.Both | None = None
    metadata: Map[str] | None = None
    envVars: Map[str] | None = None
    mcp: Any = None
    iam: Any = None
    volumeMounts: Items[VolumeMount] | None = None

    def _document(self, key: str) -> Any:
        """SPACE's wrapper takes further settings as JSON in the metadata."""
        try:
            return json.loads((self.metadata or {}).get(key, "null")[:65536])
        except (ValueError, RecursionError):
            raise invalid(f"the metadata {key} must be JSON", "metadata") from None

    def _resources(self) -> Resources:
        field = "metadata space.resources"
        given = documents.read_object(self._document("space.resources") or {}, field, ("vcpu", "memory_mib"))
        if not all(type(value) is int for value in given.values()):
            raise invalid(f"the {field} takes whole numbers", "metadata")
        asked = {"vcpu": self.cpuCount, "memory_mib": self.memoryMB}
        return Resources(**given | {name: value for name, value in asked.items() if value is not None})

    @property
    def has_network_rules(self) -> bool:
        return self.allow_internet_access is False or bool(self.network and self.network.has_rules)

    def own_policy(self) -> Policy | None:
        if (document := self._document("network.policy")) is None:
            return None
        if self.has_network_rules or self.interception is not None:
            raise invalid("the metadata network.policy cannot stand beside other network rules", "metadata")
        return documents.read_policy(document, "network.policy")

    @property
    def interception(self) -> bool | None:
        if (text := (self.metadata or {}).get("network.tls_interception")) not in (None, "on", "off"):
            raise invalid("the metadata network.tls_interception must be on or off", "metadata")
        return None if text is None else text == "on"

    def mounts(self) -> list[WantedMount]:
        return [
            WantedMount(each.name, each.path.rstrip("/") or "/", True) for each in self.volumeMounts or ()
        ]

    def spec(self, template: str) -> SandboxSpec:
        if self.mcp is not None:
            raise invalid("Failed to start MCP gateway: the field mcp is not supported", "mcp")
        refuse(iam=self.iam)
        resumes = self.autoResume.enabled if isinstance(self.autoResume, AutoResume) else self.autoResume
        if resumes and self.autoPauseMemory is False:
            raise invalid("autoResume needs the memory, so autoPauseMemory cannot be false", "autoResume")
        pausing = Action.STOP if self.autoPauseMemory is False else Action.SUSPEND
        lifetime = Lifetime(
            at_rest=self.pausedRetentionSeconds,
            term=self.timeout,
            at_deadline=pausing if self.autoPause else Action.DELETE,
        )
        return SandboxSpec(
            template=template,
            runtime=None,
            name=None,
            env=self.envVars or {},
            metadata=dict(self.metadata or {}),
            resources=self._resources(),
            idle=IdlePolicy((), (Source.ACCESS,)) if resumes else None,
            lifetime=lifetime,
            ingress=(self.network or networks.Both()).ingress(),
        )


class Connect(Closed):
    timeout: Seconds = TIMEOUT_SECONDS
    memory: bool | None = None
    cpuCount: int | None = None
    memoryMB: int | None = None
    autoPause: bool | None = None


class Pause(Closed):
    memory: bool | None = None
    requireHealthyGuest: bool | None = None


class Timeout(Closed):
    timeout: Seconds


class Refresh(Closed):
    duration: Seconds = 15


class Fork(Closed):
    timeout: Seconds = TIMEOUT_SECONDS
    count: int = 1


class PausedRetention(Closed):
    pausedRetentionSeconds: Retention
