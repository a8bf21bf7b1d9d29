"""Routes of checkpoint, fork and rollback, and of the snapshots."""

from datetime import datetime
from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from spacebox.api.gate import caller_of
from spacebox.api.native.accepting import ACCEPTING, Accepted, Prefer, accepted
from spacebox.api.native.sandbox_requests import Resources
from spacebox.api.requests import WITH_BODY, Body, IdempotencyKey, Limit, Paging, Route, errors, target
from spacebox.control.service import Control
from spacebox.model import ids, snapshots
from spacebox.model.errors import invalid


class Checkpoint(Body):
    label: str | None = None
    keep: bool = Field(default=False, description="Whether it outlives its sandbox.")


class Fork(Body):
    count: int = 1


class Rollback(Body):
    snapshot_name: str = Field(description="Its id or label.")
    auto_restart: bool = False


class Snapshot(BaseModel):
    id: str
    sandbox_id: str
    snapshot_type: str
    state: str
    label: str | None
    retention_tier: str
    size_bytes: int
    resources: Resources
    runtime: str
    template: str | None
    template_digest: str
    failure_reason: str | None = None
    created_at: datetime


class SnapshotPage(BaseModel):
    data: list[Snapshot]
    next_cursor: str | None


def _show(snapshot: snapshots.Snapshot) -> Snapshot:
    origin = snapshot.origin
    return Snapshot(
        id=snapshot.id,
        sandbox_id=snapshot.sandbox_id,
        snapshot_type="full" if snapshot.has_memory else "disk",
        state="ready" if snapshot.ready else "creating",
        label=snapshot.label,
        retention_tier=snapshot.retention,
        size_bytes=snapshot.size_bytes,
        resources=Resources(**vars(origin.shape.size)),
        runtime=origin.shape.runtime,
        template=origin.spec.template or None,
        template_digest=origin.image.digest,
        created_at=snapshot.created_at,
    )


def _id(text: str) -> str:
    return ids.parse(ids.Prefix.SNAPSHOT, text)


def router(control: Control) -> APIRouter:
    routes, cases = APIRouter(prefix="/v1", route_class=Route), control.snapshots
    acting: dict[str, Any] = {"responses": errors(404, 409, 412, 429, 503, *WITH_BODY), **ACCEPTING}
    deleting: dict[str, Any] = {"responses": errors(404, 409), "status_code": 204}
    own = "/sandboxes/{sandbox_id}"

    @routes.post(f"{own}:checkpoint", operation_id="checkpointSandbox", **acting)
    async def checkpoint(
        request: Request,
        sandbox_id: str,
        key: IdempotencyKey,
        body: Checkpoint | None = None,
        prefer: Prefer = None,
    ) -> Accepted:
        """Take a snapshot of a sandbox, which stays as it is."""
        body, sandbox_id = body or Checkpoint(), target(request, sandbox_id)[1]
        return await accepted(
            control,
            await cases.checkpoint(caller_of(request), key, sandbox_id, body.label, body.keep),
            prefer,
        )

    @routes.post(f"{own}:fork", operation_id="forkSandbox", **acting)
    async def fork(
        request: Request,
        sandbox_id: str,
        key: IdempotencyKey,
        body: Fork | None = None,
        prefer: Prefer = None,
    ) -> Accepted:
        """Make up to 100 copies of a sandbox, with its memory, processes and disk."""
        operation = await cases.fork(
            caller_of(request), key, target(request, sandbox_id)[1], (body or Fork()).count
        )
        return await accepted(control, operation, prefer)

    @routes.post(f"{own}:rollback", operation_id="rollbackSandbox", **acting)
    async def rollback(
        request: Request,
        sandbox_id: str,
        key: IdempotencyKey,
        body: Rollback | None = None,
        prefer: Prefer = None,
    ) -> Accepted:
        """Put a sandbox back to one of its snapshots."""
        if body is None:
            raise invalid("a rollback needs a body with snapshot_name", "snapshot_name")
        sandbox_id = target(request, sandbox_id)[1]
        operation = await cases.roll_back(
            caller_of(request), key, sandbox_id, body.snapshot_name, body.auto_restart
        )
        return await accepted(control, operation, prefer)

    async def listing(org_id: str, sandbox_id: str | None, limit: int, cursor: str | None) -> SnapshotPage:
        paging = Paging(control.cursors, "snapshots", cursor, limit)
        page = await cases.page(org_id, sandbox_id, paging.after, paging.limit)
        return SnapshotPage(
            data=list(map(_show, page.items)), next_cursor=paging.next_cursor(page, lambda last: last.id)
        )

    @routes.get(f"{own}/snapshots", operation_id="listSandboxSnapshots", responses=errors(404))
    async def list_own(
        request: Request, sandbox_id: str, limit: Limit = 0, cursor: str | None = None
    ) -> SnapshotPage:
        """List a sandbox's snapshots, newest first."""
        return await listing(*target(request, sandbox_id), limit, cursor)

    @routes.get(own + "/snapshots/{snapshot_id}", operation_id="getSandboxSnapshot", responses=errors(404))
    async def get_own(request: Request, sandbox_id: str, snapshot_id: str) -> Snapshot:
        """Read one of them."""
        return _show(await cases.get(*target(request, sandbox_id), _id(snapshot_id)))

    @routes.delete(own + "/snapshots/{snapshot_id}", operation_id="deleteSandboxSnapshot", **deleting)
    async def delete_own(request: Request, sandbox_id: str, snapshot_id: str) -> None:
        """Delete one of them."""
        await cases.delete(*target(request, sandbox_id), _id(snapshot_id))

    @routes.get("/snapshots", operation_id="listSnapshots", responses=errors())
    async def list_all(request: Request, limit: Limit = 0, cursor: str | None = None) -> SnapshotPage:
        """List the organization's snapshots, newest first, also those whose sandboxes are gone."""
        return await listing(caller_of(request).org_id, None, limit, cursor)

    @routes.get("/snapshots/{snapshot_id}", operation_id="getSnapshot", responses=errors(404))
    async def get_any(request: Request, snapshot_id: str) -> Snapshot:
        """Read a snapshot."""
        return _show(await cases.get(caller_of(request).org_id, None, _id(snapshot_id)))

    @routes.delete("/snapshots/{snapshot_id}", operation_id="deleteSnapshot", **deleting)
    async def delete_any(request: Request, snapshot_id: str) -> None:
        """Delete a snapshot. Sandboxes that came from it are not touched."""
        await cases.delete(caller_of(request).org_id, None, _id(snapshot_id))

    return routes
