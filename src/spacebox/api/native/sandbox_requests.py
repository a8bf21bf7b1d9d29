"""The bodies that create and change a sandbox."""

from typing import Any, Literal

from pydantic import Field

from spacebox.api.requests import Body, Items, Map
from spacebox.control.updates import Update
from spacebox.model import idle, limits, sandboxes, schedule, shapes
from spacebox.model.egress.documents import read_policy
from spacebox.model.errors import Code, SpaceError, excerpt, invalid
from spacebox.model.idle import IdlePolicy, Source
from spacebox.model.states import Action
from spacebox.model.times import whole_seconds
from spacebox.model.volumes import WantedMount

# By name: the kind, the activity_source, and the clock.
_CONDITION_SETS = {
    "access_idle": ("inactivity", "access", Source.ACCESS),
    "command_idle": ("inactivity", "command", Source.COMMAND),
    "guest_activity": ("guest_activity", None, Source.GUEST),
}
_LIFETIME_FIELDS = {
    "max_lifetime": "most",
    "suspended_retention": "at_rest",
    "checkpoint_every": "checkpoint_every",
}


class Resources(Body):
    vcpu: int | None = None
    memory_mib: int | None = None
    disk_mib: int | None = None


class Wake(Body):
    on: Items[Literal["access", "command"]] = []


class ConditionSet(Body):
    kind: Literal["inactivity", "guest_activity"]
    activity_source: Literal["access", "command"] | None = None
    max_guest_idle_extension: str | None = None


class Stage(Body):
    condition_set: str
    at: str
    action: Literal["none", "pause", "suspend", "stop", "delete"]


class AutoLifecycle(Body):
    wake: Wake | None = None
    condition_sets: Map[ConditionSet] = {}
    stages: Items[Stage] = []
    running_commands_count: bool = Field(True, description="Whether a command with no reader is activity.")

    def _extension(self) -> int | None:
        for name, declared in self.condition_sets.items():
            if name not in _CONDITION_SETS:
                raise invalid(
                    f"{excerpt(name)} is no condition set; use {', '.join(_CONDITION_SETS)}", "auto_lifecycle"
                )
            kind, source, clock = _CONDITION_SETS[name]
            extends = declared.max_guest_idle_extension is not None
            if (declared.kind, declared.activity_source) != (kind, source) or (
                extends and clock is not Source.GUEST
            ):
                rest = f"the activity_source {source}, and no extension" if source else "no activity_source"
                raise invalid(f"the condition set {name} has the kind {kind}, and {rest}", "auto_lifecycle")
        text = (
            guest.max_guest_idle_extension if (guest := self.condition_sets.get("guest_activity")) else None
        )
        return None if text is None else whole_seconds(text, "max_guest_idle_extension")

    def policy(self) -> IdlePolicy | None:
        extension, stages = self._extension(), []
        for stage in self.stages[: limits.IDLE_STAGES + 1]:
            if stage.condition_set not in self.condition_sets:
                raise invalid(
                    f"the condition set {excerpt(stage.condition_set)} is not declared", "auto_lifecycle"
                )
            action = None if stage.action == "none" else Action(stage.action)
            seconds = whole_seconds(stage.at, "auto_lifecycle.stages.at")
            stages.append(idle.Stage(_CONDITION_SETS[stage.condition_set][2], seconds, action))
        idle.check_stages(stages)
        wakes_on = tuple(sorted(map(Source, set(self.wake.on if self.wake else ()))))
        if not (stages or wakes_on):
            return None
        return IdlePolicy(tuple(stages), wakes_on, extension, self.running_commands_count)

    @classmethod
    def of(cls, policy: IdlePolicy | None) -> dict[str, Any]:
        if policy is None:
            return {}
        names = {clock: name for name, (_, _, clock) in _CONDITION_SETS.items()}
        sets: dict[str, dict[str, str]] = {}
        for name in (names[stage.source] for stage in policy.stages):
            kind, source, _ = _CONDITION_SETS[name]
            sets[name] = {"kind": kind, **({"activity_source": source} if source else {})}
            if policy.guest_extension and not source:
                sets[name]["max_guest_idle_extension"] = f"{policy.guest_extension}s"
        stages = [
            {"condition_set": names[each.source], "at": f"{each.seconds}s", "action": each.action or "none"}
            for each in policy.stages
        ]
        shown = {"wake": {"on": list(policy.wakes_on)}, "condition_sets": sets, "stages": stages}
        return shown | {"running_commands_count": policy.counts_commands}


class VolumeMount(Body):
    volume: str | None = Field(None, description="Its name or id.")
    mount: str | None = Field(None, description="Else /volumes/NAME.")
    permissions: Literal["read_write", "read_only"] = "read_write"

    def wanted(self) -> WantedMount:
        if self.volume is None:
            raise invalid(
                "an entry of volume_mounts must name a volume; POST /v1/volumes makes one", "volume_mounts"
            )
        path = self.mount and (self.mount.rstrip("/") or "/")
        return WantedMount(self.volume, path, self.permissions == "read_write")


class _WithLifetime(Body):
    max_lifetime: str | None = Field(None, description="It is deleted this long after its first start.")
    suspended_retention: str | None = Field(
        None, description="It is deleted after this long suspended or stopped."
    )
    checkpoint_every: str | None = None

    def _lifetime(self) -> dict[str, Any]:
        """Of the fields that were given."""
        texts = {field: getattr(self, field) for field in _LIFETIME_FIELDS if field in self.model_fields_set}
        return {
            _LIFETIME_FIELDS[field]: None if text is None else whole_seconds(text, field)
            for field, text in texts.items()
        }


class WithIdlePolicy(Body):
    idle_timeout: str | None = None
    idle_action: Literal["suspend", "delete"] | None = None
    auto_lifecycle: AutoLifecycle | None = Field(None, description="`{}` turns the idle policy off.")

    @property
    def has_idle_policy(self) -> bool:
        return (self.idle_timeout, self.idle_action, self.auto_lifecycle) != (None, None, None)

    def idle_policy(self) -> IdlePolicy | None:
        if self.auto_lifecycle is None:
            return idle.short_form(self.idle_timeout, self.idle_action)
        if self.idle_timeout is not None or self.idle_action is not None:
            raise invalid("auto_lifecycle cannot stand beside idle_timeout or idle_action", "auto_lifecycle")
        return self.auto_lifecycle.policy()


class CreateSandbox(_WithLifetime, WithIdlePolicy):
    template: str | None = Field(None, description="A template, or the id of a snapshot.")
    image: str | None = Field(None, description="In its place, an image in a registry.")
    runtime: Literal["firecracker", "fc", "cloud-hypervisor", "ch", "gvisor", "gv"] | None = None
    name: str | None = None
    env: Map[str] = {}
    metadata: Map[limits.MetadataValue] = {}
    resources: Resources | None = None
    network_policy: dict[str, Any] | None = Field(
        None, description="See docs/egress.md. Else the template's."
    )
    volume_mounts: Items[VolumeMount] | None = None
    restore_hook: Items[str] | None = Field(None, description="Else the template's; `[]` is none.")
    queue_timeout: str | None = Field(None, description="How long it may wait for quota and capacity.")

    def spec(self) -> sandboxes.SandboxSpec:
        patience = self.queue_timeout
        if (self.template is None) == (self.image is None):
            message = "template: a create takes a template, or else an image"
            raise SpaceError(Code.INVALID_REQUEST, message, {"field": "template"}, status=422)
        return sandboxes.SandboxSpec(
            template=self.template or "",
            image=self.image,
            runtime=shapes.RUNTIME_SPELLINGS[self.runtime] if self.runtime else None,
            name=self.name,
            env=self.env,
            metadata=self.metadata,
            resources=shapes.Resources(**vars(self.resources or Resources())),
            idle=self.idle_policy(),
            lifetime=schedule.Lifetime(**self._lifetime()),
            restore_hook=None if self.restore_hook is None else tuple(self.restore_hook),
            queue_seconds=None
            if patience is None
            else whole_seconds(patience, "queue_timeout", limits.QUEUE_SECONDS),
        )


class PolicyChange(Body):
    mode: Literal["set", "inherit_template_default"]
    policy: dict[str, Any] | None = None


class LifecycleChange(Body):
    mode: Literal["set", "inherit_template_default"]
    policy: AutoLifecycle | None = None


class UpdateSandbox(_WithLifetime):
    """A lifetime that is null is turned off."""

    metadata: Map[limits.MetadataValue] | None = Field(None, description="Replaces all of it.")
    resources: Resources | None = Field(None, description="Only `vcpu`.")
    network_policy: PolicyChange | None = None
    auto_lifecycle: LifecycleChange | None = None

    def update(self) -> Update:
        network, lifecycle, resources = (
            self.network_policy,
            self.auto_lifecycle,
            self.resources or Resources(),
        )
        for name, change in (("network_policy", network), ("auto_lifecycle", lifecycle)):
            if change and (change.mode == "set") != (change.policy is not None):
                raise invalid(f'{name}.policy goes with the mode "set", and with no other', name)
        for name in ("memory_mib", "disk_mib"):
            if getattr(resources, name) is not None:
                raise invalid(f"resources.{name} is fixed at the create", f"resources.{name}")
        document = network and network.policy
        update = Update(
            self.metadata,
            resources.vcpu,
            (None if document is None else read_policy(document, "network_policy.policy"),)
            if network
            else None,
            (lifecycle.policy.policy() if lifecycle.policy else idle.DEFAULT,) if lifecycle else None,
            bool(lifecycle and not lifecycle.policy),
            self._lifetime(),
        )
        if update == Update():
            raise invalid("the body changes nothing")
        return update


class SetTimeout(Body):
    timeout: str
