"""Routes of the sandbox lifecycle."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Query, Request
from pydantic import AwareDatetime, BaseModel

from spacebox.api.gate import caller_of
from spacebox.api.native.accepting import ACCEPTING, Accepted, Prefer, accepted
from spacebox.api.native.operations import Start, show_start
from spacebox.api.native.sandbox_requests import (
    AutoLifecycle,
    CreateSandbox,
    Resources,
    SetTimeout,
    UpdateSandbox,
)
from spacebox.api.requests import WITH_BODY, IdempotencyKey, Limit, Paging, Route, errors, target
from spacebox.control.service import Control
from spacebox.model import ids, limits, sandboxes
from spacebox.model.egress import profiles
from spacebox.model.egress.documents import read_policy
from spacebox.model.errors import excerpt, invalid
from spacebox.model.states import GOAL, Action, State
from spacebox.model.times import whole_seconds

_ACTIONS = {
    Action.DELETE: "Delete a sandbox, whatever its state.",
    Action.PAUSE: "Freeze a sandbox in memory.",
    Action.SUSPEND: "Save memory, processes and disk, and free the sandbox's resources.",
    Action.WAKE: "Bring a paused or suspended sandbox back.",
    Action.RESUME: "Bring a paused sandbox back.",
    Action.RESTORE: "Bring a suspended sandbox back.",
    Action.STOP: "End the processes in good order, keep the disk, and free the rest.",
    Action.KILL: "Stop a sandbox without asking its processes first.",
    Action.START: "Boot a stopped sandbox on its disk.",
    Action.BOOT: "Boot a suspended or failed Firecracker sandbox from its disk. Its processes are lost.",
    Action.RECOVER: "Give up an unreachable or failed sandbox's instance, and wake its last stored snapshot.",
    Action.ENABLE_SNAPSHOTS: "Take checkpoints periodically.",
    Action.DISABLE_SNAPSHOTS: "Take no more periodic checkpoints.",
}
# SPACE has this too, so a filter may name it.
_OTHER_STATES = ("migrating",)

Profiles = Annotated[
    str | None, Header(alias=profiles.HEADER, description="`+name -name`: changes to the default profiles.")
]


class Timeout(BaseModel):
    sandbox_id: str
    idle_timeout: str
    expires_at: datetime | None


class MountedVolume(BaseModel):
    volume_id: str
    volume: str
    mount: str
    permissions: str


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
    image: str | None
    template_digest: str | None
    runtime: str | None
    conditions: list[Condition]
    resources: Resources
    metadata: dict[str, limits.MetadataValue]
    egress_profiles: list[str]
    expires_at: datetime | None
    idle_timeout: str | None
    idle_action: str | None
    auto_lifecycle: dict[str, Any]
    max_lifetime: str | None
    suspended_retention: str | None
    checkpoint_every: str | None
    deadline: datetime | None
    deadline_action: str | None
    ports_public: bool
    volume_mounts: list[MountedVolume]
    forked_from: str | None
    start: Start | None
    worker: str | None
    unreachable: bool
    snapshot_stored: bool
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
            status="unknown" if sandbox.is_cut_off else "true" if sandbox.state is State.RUNNING else "false",
            reason="unreachable" if sandbox.is_cut_off else sandbox.state,
            message=sandbox.failure.message if sandbox.failure else f"the sandbox is {sandbox.state}",
        ),
        Condition(
            condition_type="network_ready",
            status="true" if placed else "unknown",
            reason="placed" if placed else "unplaced",
            message="the sandbox is on a node" if placed else "the sandbox is on no node",
        ),
    ]


def _duration(seconds: int | None) -> str | None:
    return f"{seconds}s" if seconds else None


def _show(sandbox: sandboxes.Sandbox) -> Sandbox:
    spec = sandbox.spec
    timeout = spec.idle.timeout if spec.idle else None
    return Sandbox(
        id=sandbox.id,
        name=spec.name,
        state=sandbox.state,
        failure_code="runtime_failure" if sandbox.failure else None,
        failure=Failure(**vars(sandbox.failure)) if sandbox.failure else None,
        template=spec.template or None,
        image=spec.image,
        template_digest=sandbox.image.digest if sandbox.image else None,
        runtime=sandbox.shape.runtime if sandbox.shape else None,
        conditions=_conditions(sandbox),
        resources=Resources(**vars(spec.resources)),
        metadata=spec.metadata,
        egress_profiles=list(sandbox.egress.profiles),
        expires_at=sandbox.idle_deadline,
        idle_timeout=_duration(timeout.seconds) if timeout else None,
        idle_action=timeout.action if timeout else None,
        auto_lifecycle=AutoLifecycle.of(spec.idle),
        max_lifetime=_duration(spec.lifetime.most),
        suspended_retention=_duration(spec.lifetime.at_rest),
        checkpoint_every=_duration(spec.lifetime.checkpoint_every),
        deadline=sandbox.deadline,
        deadline_action=None if spec.lifetime.term is None else spec.lifetime.at_deadline,
        ports_public=bool(spec.ingress and spec.ingress.public),
        volume_mounts=[
            MountedVolume(
                volume_id=each.volume_id,
                volume=each.name,
                mount=each.path,
                permissions="read_write" if each.writable else "read_only",
            )
            for each in spec.mounts
        ],
        forked_from=spec.forked_from,
        start=show_start(sandbox.started),
        worker=sandbox.worker_id,
        unreachable=sandbox.is_cut_off,
        snapshot_stored=sandbox.stored,
        created_at=sandbox.created_at,
        updated_at=sandbox.updated_at,
    )


def _filter(states: list[str], metadata: list[str], **more: Any) -> sandboxes.SandboxFilter:
    wanted = {state.strip() for entry in states for state in entry.split(",")}
    if unknown := wanted - {*State, *_OTHER_STATES}:
        raise invalid(f"{excerpt(min(unknown))} is not a state; use {', '.join(State)}", "state")
    if len(metadata) > limits.METADATA.entries:
        raise invalid(f"a filter takes at most {limits.METADATA.entries} metadata pairs", "metadata")
    for entry in metadata:
        if "=" not in entry or "\0" in entry:
            raise invalid(f"a metadata filter is key=value; got {excerpt(entry)}", "metadata")
    pairs = (entry.partition("=") for entry in metadata)
    return sandboxes.SandboxFilter(tuple(wanted), tuple((key, value) for key, _, value in pairs), **more)


def router(control: Control) -> APIRouter:
    routes = APIRouter(prefix="/v1/sandboxes", route_class=Route)

    @routes.post(
        "",
        operation_id="createSandbox",
        responses=errors(403, 404, 409, 412, 429, 503, *WITH_BODY),
        **ACCEPTING,
    )
    async def create_sandbox(
        request: Request, key: IdempotencyKey, body: CreateSandbox, prefer: Prefer = None, _: Profiles = None
    ) -> Accepted:
        """Create a sandbox from a template, a snapshot or an image."""
        policy = None if body.network_policy is None else read_policy(body.network_policy)
        mounts, headers = (
            [each.wanted() for each in body.volume_mounts or ()],
            request.headers.getlist(profiles.HEADER),
        )
        operation = await control.creation.create(
            caller_of(request), key, body.spec(), policy, mounts, headers, body.has_idle_policy
        )
        return await accepted(control, operation, prefer)

    @routes.patch(
        "/{sandbox_id}",
        operation_id="updateSandbox",
        responses=errors(403, 404, 409, 412, 503, *WITH_BODY),
        **ACCEPTING,
    )
    async def update_sandbox(
        request: Request, sandbox_id: str, key: IdempotencyKey, body: UpdateSandbox, prefer: Prefer = None
    ) -> Accepted:
        """Change a sandbox's metadata, CPUs, policies or lifetime."""
        sandbox_id = ids.parse(ids.Prefix.SANDBOX, sandbox_id)
        return await accepted(
            control, await control.updates.update(caller_of(request), key, sandbox_id, body.update()), prefer
        )

    @routes.post(
        "/{sandbox_id}:set_timeout",
        operation_id="setSandboxTimeout",
        responses=errors(404, 409, 412, *WITH_BODY),
    )
    async def set_timeout(
        request: Request, sandbox_id: str, key: IdempotencyKey, body: SetTimeout
    ) -> Timeout:
        """Set the idle timeout, and restart its clock."""
        sandbox_id, seconds = (
            ids.parse(ids.Prefix.SANDBOX, sandbox_id),
            whole_seconds(body.timeout, "timeout"),
        )
        sandbox = await control.updates.set_timeout(caller_of(request), key, sandbox_id, seconds)
        return Timeout(sandbox_id=sandbox_id, idle_timeout=f"{seconds}s", expires_at=sandbox.idle_deadline)

    @routes.get("", operation_id="listSandboxes", responses=errors())
    async def list_sandboxes(
        request: Request,
        state: Annotated[
            list[str], Query(default_factory=list, description="Any of these, repeated or with commas.")
        ],
        metadata: Annotated[
            list[str], Query(default_factory=list, description="`key=value`; all must match.")
        ],
        search: Annotated[
            str | None, Query(description="Part of its id, name, template or image, or of its parent's id.")
        ] = None,
        template: Annotated[str | None, Query(description="A name, whatever the tag.")] = None,
        since: Annotated[AwareDatetime | None, Query(description="Created then or later.")] = None,
        limit: Limit = 0,
        cursor: str | None = None,
    ) -> SandboxPage:
        """List sandboxes, newest first."""
        paging = Paging(control.cursors, "sandboxes", cursor, limit)
        limits.check_text(search or "", limits.SEARCH_BYTES, "search")
        wanted = _filter(state, metadata, search=search, template=template, since=since)
        page = await control.sandboxes.page(caller_of(request), wanted, paging.before, paging.limit)
        following = paging.next_cursor(page, lambda last: f"{last.created_at.isoformat()} {last.id}")
        return SandboxPage(data=[_show(sandbox) for sandbox in page.items], next_cursor=following)

    @routes.get("/{sandbox_id}", operation_id="getSandbox", responses=errors(404))
    async def get_sandbox(request: Request, sandbox_id: str) -> Sandbox:
        """Read a sandbox. This does not count as use."""
        return _show(await control.sandboxes.get(*target(request, sandbox_id)))

    def acting(action: Action) -> Callable[..., Awaitable[Accepted]]:
        case = (
            control.sandboxes.act if action in (*GOAL, Action.RECOVER) else control.updates.switch_checkpoints
        )

        async def act(
            request: Request, sandbox_id: str, key: IdempotencyKey, prefer: Prefer = None
        ) -> Accepted:
            operation = await case(caller_of(request), key, ids.parse(ids.Prefix.SANDBOX, sandbox_id), action)
            return await accepted(control, operation, prefer)

        return act

    for action, description in _ACTIONS.items():
        verb, _, rest = action.partition("_")
        routes.add_api_route(
            "/{sandbox_id}" if action is Action.DELETE else f"/{{sandbox_id}}:{action}",
            acting(action),
            methods=["DELETE" if action is Action.DELETE else "POST"],
            name=f"{action}_sandbox",
            description=description,
            operation_id=f"{verb}Sandbox{rest.title()}",
            responses=errors(404, 409, 503, *([] if action in GOAL else [412])),
            **ACCEPTING,
        )

    @routes.post("/{segment}", operation_id="unknownAction", include_in_schema=False)
    async def unknown_action(segment: str) -> None:
        known = [each for each in Action if each not in (Action.CREATE, Action.DELETE, Action.UPDATE)]
        raise invalid(
            f"the action must be one of :{', :'.join(known)}, :set_timeout; to delete, use the DELETE method"
        )

    return routes
