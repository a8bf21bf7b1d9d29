"""Routes of the sandbox lifecycle."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Query, Request
from pydantic import BaseModel, Field

from spacebox.api.gate import caller_of
from spacebox.api.native.operations import Operation, show_operation
from spacebox.api.requests import WITH_BODY, Body, IdempotencyKey, Limit, Map, Paging, Route, errors
from spacebox.control.service import Control
from spacebox.model import idle, ids, limits, sandboxes, shapes
from spacebox.model.egress import profiles
from spacebox.model.egress.documents import read_policy
from spacebox.model.egress.policy import Policy
from spacebox.model.errors import excerpt, invalid
from spacebox.model.operations import OPEN
from spacebox.model.states import Action, State

_ACTIONS = (Action.PAUSE, Action.SUSPEND, Action.WAKE, Action.BOOT)
# SPACE has these too, so a filter may name them.
_OTHER_STATES = ("migrating", "stopping", "stopped")

Prefer = Annotated[
    str | None,
    Header(
        alias="Prefer",
        description="`wait=SECONDS` (at most 60) holds the reply until the operation has ended.",
    ),
]
Profiles = Annotated[
    str | None, Header(alias=profiles.HEADER, description="`+name -name`: changes to the default profiles.")
]


class Resources(Body):
    vcpu: int | None = None
    memory_mib: int | None = None
    disk_mib: int | None = None


class CreateSandbox(Body):
    template: str
    runtime: Literal["firecracker", "fc", "cloud-hypervisor", "ch", "gvisor", "gv"] | None = None
    name: str | None = None
    env: Map[str] = {}
    metadata: Map[limits.MetadataValue] = {}
    resources: Resources | None = None
    idle_timeout: str | None = None
    idle_action: Literal["suspend", "delete"] | None = None
    auto_lifecycle: dict[str, Any] | None = Field(
        None, description="Only `{}`, which turns the idle policy off."
    )
    network_policy: dict[str, Any] | None = Field(
        None, description="See docs/egress.md. Else the template's."
    )
    volume_mounts: list[Any] | None = Field(None, description="Refused: there are no volumes.")

    def _idle_policy(self) -> idle.IdlePolicy | None:
        if self.auto_lifecycle is None:
            return idle.short_form(self.idle_timeout, self.idle_action)
        if self.idle_timeout is not None or self.idle_action is not None:
            raise invalid("auto_lifecycle cannot stand beside idle_timeout or idle_action", "auto_lifecycle")
        if self.auto_lifecycle:
            raise invalid(
                "auto_lifecycle can only be {} here; use idle_timeout and idle_action", "auto_lifecycle"
            )
        return None

    def spec(self) -> sandboxes.SandboxSpec:
        if self.volume_mounts:
            raise invalid("volume_mounts is not supported", "volume_mounts")
        return sandboxes.SandboxSpec(
            template=self.template,
            runtime=shapes.RUNTIME_SPELLINGS[self.runtime] if self.runtime else None,
            name=self.name,
            env=self.env,
            metadata=self.metadata,
            resources=shapes.Resources(**vars(self.resources or Resources())),
            idle=self._idle_policy(),
        )


class PolicyChange(Body):
    mode: Literal["set", "inherit_template_default"]
    policy: dict[str, Any] | None = None


class UpdateSandbox(Body):
    network_policy: PolicyChange | None = None
    metadata: dict[str, Any] | None = Field(None, description="Refused.")
    resources: dict[str, Any] | None = Field(None, description="Refused.")
    auto_lifecycle: dict[str, Any] | None = Field(None, description="Refused.")

    def policy(self) -> Policy | None:
        for name in ("metadata", "resources", "auto_lifecycle"):
            if getattr(self, name) is not None:
                raise invalid(f"{name} cannot be changed; only network_policy can", name)
        if (change := self.network_policy) is None:
            raise invalid("the body has no network_policy, and so changes nothing", "network_policy")
        if (change.mode == "set") != (change.policy is not None):
            raise invalid(
                'network_policy.policy goes with the mode "set", and with no other', "network_policy"
            )
        return None if change.policy is None else read_policy(change.policy, "network_policy.policy")


class Accepted(BaseModel):
    operation_id: str
    sandbox_id: str
    operation: Operation | None = Field(
        default=None, description="Present if the operation had ended by the reply."
    )


class Condition(BaseModel):
    condition_type: str
    status: Literal["true", "false", "unknown"]
    reason: str
    message: str


class Failure(BaseModel):
    reason: str
    message: str


class Sandbox(BaseModel):
    id: str
    name: str | None
    state: str
    failure_code: str | None
    failure: Failure | None
    template: str | None
    template_digest: str | None
    runtime: str | None
    conditions: list[Condition]
    resources: Resources
    metadata: dict[str, limits.MetadataValue]
    egress_profiles: list[str]
    expires_at: datetime | None
    idle_timeout: str | None
    idle_action: str | None
    created_at: datetime
    updated_at: datetime


class SandboxPage(BaseModel):
    data: list[Sandbox]
    next_cursor: str | None


def _conditions(sandbox: sandboxes.Sandbox) -> list[Condition]:
    placed = sandbox.node_id is not None
    return [
        Condition(
            condition_type="ready",
            status="true" if sandbox.state is State.RUNNING else "false",
            reason=sandbox.state,
            message=sandbox.failure.message if sandbox.failure else f"the sandbox is {sandbox.state}",
        ),
        Condition(
            condition_type="network_ready",
            status="true" if placed else "unknown",
            reason="placed" if placed else "unplaced",
            message="the sandbox is on a node" if placed else "the sandbox is on no node",
        ),
    ]


def _show(sandbox: sandboxes.Sandbox) -> Sandbox:
    spec = sandbox.spec
    return Sandbox(
        id=sandbox.id,
        name=spec.name,
        state=sandbox.state,
        failure_code="runtime_failure" if sandbox.failure else None,
        failure=Failure(**vars(sandbox.failure)) if sandbox.failure else None,
        template=spec.template,
        template_digest=sandbox.image.digest if sandbox.image else None,
        runtime=sandbox.shape.runtime if sandbox.shape else None,
        conditions=_conditions(sandbox),
        resources=Resources(**vars(spec.resources)),
        metadata=spec.metadata,
        egress_profiles=list(sandbox.egress.profiles),
        expires_at=sandbox.idle_deadline,
        idle_timeout=f"{spec.idle.seconds}s" if spec.idle else None,
        idle_action=spec.idle.action if spec.idle else None,
        created_at=sandbox.created_at,
        updated_at=sandbox.updated_at,
    )


def _filter(states: list[str], metadata: list[str]) -> sandboxes.SandboxFilter:
    wanted = {state.strip() for entry in states for state in entry.split(",")}
    if unknown := wanted - {*State, *_OTHER_STATES}:
        raise invalid(f"{excerpt(min(unknown))} is not a state; use {', '.join(State)}", "state")
    if len(metadata) > limits.METADATA.entries:
        raise invalid(f"a filter takes at most {limits.METADATA.entries} metadata pairs", "metadata")
    for entry in metadata:
        if "=" not in entry or "\0" in entry:
            raise invalid(f"a metadata filter is key=value; got {excerpt(entry)}", "metadata")
    pairs = (entry.partition("=") for entry in metadata)
    return sandboxes.SandboxFilter(tuple(wanted), tuple((key, value) for key, _, value in pairs))


def _seconds_to_wait(prefer: str | None) -> int:
    for entry in (prefer or "").lower().replace(" ", "").split(","):
        name, _, value = entry.partition("=")
        if name == "wait" and value.isascii() and value.isdigit():
            return min(int(value[:9]), 60)
    return 0


def router(control: Control) -> APIRouter:
    routes = APIRouter(prefix="/v1/sandboxes", route_class=Route)
    accepting: dict[str, Any] = {"status_code": 202, "response_model_exclude_unset": True}

    async def accepted(request: Request, operation_id: str, sandbox_id: str, prefer: str | None) -> Accepted:
        reply = Accepted(operation_id=operation_id, sandbox_id=sandbox_id)
        if seconds := _seconds_to_wait(prefer):
            operation = await control.operations.wait(caller_of(request).org_id, operation_id, seconds)
            if operation.state not in OPEN:
                reply.operation = show_operation(operation)
        return reply

    @routes.post(
        "", operation_id="createSandbox", responses=errors(403, 409, 429, 503, *WITH_BODY), **accepting
    )
    async def create_sandbox(
        request: Request, key: IdempotencyKey, body: CreateSandbox, prefer: Prefer = None, _: Profiles = None
    ) -> Accepted:
        """Create a sandbox from a template."""
        policy = None if body.network_policy is None else read_policy(body.network_policy)
        headers = request.headers.getlist(profiles.HEADER)
        operation = await control.sandboxes.create(caller_of(request), key, body.spec(), policy, headers)
        return await accepted(request, operation.id, operation.sandbox_id, prefer)

    @routes.patch(
        "/{sandbox_id}",
        operation_id="updateSandbox",
        responses=errors(403, 404, 409, 503, *WITH_BODY),
        **accepting,
    )
    async def update_sandbox(
        request: Request, sandbox_id: str, key: IdempotencyKey, body: UpdateSandbox, prefer: Prefer = None
    ) -> Accepted:
        """Replace a sandbox's network policy. Connections that no longer qualify are closed."""
        sandbox_id = ids.parse(ids.Prefix.SANDBOX, sandbox_id)
        operation = await control.sandboxes.set_policy(caller_of(request), key, sandbox_id, body.policy())
        return await accepted(request, operation.id, sandbox_id, prefer)

    @routes.get("", operation_id="listSandboxes", responses=errors())
    async def list_sandboxes(
        request: Request,
        state: Annotated[
            list[str], Query(default_factory=list, description="Any of these, repeated or with commas.")
        ],
        metadata: Annotated[
            list[str], Query(default_factory=list, description="`key=value`; all must match.")
        ],
        limit: Limit = 0,
        cursor: str | None = None,
    ) -> SandboxPage:
        """List sandboxes, newest first."""
        paging = Paging(control.cursors, "sandboxes", cursor, limit)
        moment, _, last_id = paging.after.partition(" ")
        before = (datetime.fromisoformat(moment), last_id) if moment else None
        page = await control.sandboxes.page(
            caller_of(request), _filter(state, metadata), before, paging.limit
        )
        following = paging.next_cursor(page, lambda last: f"{last.created_at.isoformat()} {last.id}")
        return SandboxPage(data=[_show(sandbox) for sandbox in page.items], next_cursor=following)

    @routes.get("/{sandbox_id}", operation_id="getSandbox", responses=errors(404))
    async def get_sandbox(request: Request, sandbox_id: str) -> Sandbox:
        """Read a sandbox. This does not count as use."""
        return _show(
            await control.sandboxes.get(caller_of(request).org_id, ids.parse(ids.Prefix.SANDBOX, sandbox_id))
        )

    def acting(action: Action) -> Callable[..., Awaitable[Accepted]]:
        async def act(
            request: Request, sandbox_id: str, key: IdempotencyKey, prefer: Prefer = None
        ) -> Accepted:
            sandbox_id = ids.parse(ids.Prefix.SANDBOX, sandbox_id)
            operation = await control.sandboxes.act(caller_of(request), key, sandbox_id, action)
            return await accepted(request, operation.id, sandbox_id, prefer)

        return act

    for action, description in (
        (Action.DELETE, "Delete a sandbox, whatever its state."),
        (Action.PAUSE, "Freeze a sandbox in memory."),
        (Action.SUSPEND, "Save memory, processes and disk, and free the sandbox's resources."),
        (Action.WAKE, "Bring a paused or suspended sandbox back."),
        (
            Action.BOOT,
            "Boot a suspended or failed Firecracker sandbox from its disk. Its processes are lost.",
        ),
    ):
        routes.add_api_route(
            f"/{{sandbox_id}}:{action}" if action in _ACTIONS else "/{sandbox_id}",
            acting(action),
            methods=["POST" if action in _ACTIONS else "DELETE"],
            name=f"{action}_sandbox",
            description=description,
            operation_id=f"{action}Sandbox",
            responses=errors(404, 409, 503),
            **accepting,
        )

    @routes.post("/{segment}", include_in_schema=False)
    async def unknown_action(segment: str) -> None:
        raise invalid(f"the action must be one of :{', :'.join(_ACTIONS)}; to delete, use the DELETE method")

    return routes
