"""Routes that show and size the warm pools."""

from typing import Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from spacebox.api.gate import caller_of
from spacebox.api.requests import WITH_BODY, Closed, Route, errors
from spacebox.control import pools
from spacebox.control.service import Control
from spacebox.model import ids
from spacebox.model.shapes import RUNTIME_SPELLINGS, Resources


class SizePool(Closed):
    """What is left out of the shape is chosen as for a create."""

    template: str
    slots: int | None = Field(description="Null makes it follow demand again.")
    org_id: str | None = Field(default=None, description="The template's owner, if that is another one.")
    runtime: Literal["firecracker", "fc", "gvisor", "gv"] | None = None
    vcpu: int | None = None
    memory_mib: int | None = None
    disk_mib: int | None = None


class Pool(BaseModel):
    worker: str
    template: str | None
    template_digest: str
    org_id: str | None = Field(description="Null if it serves all organizations.")
    runtime: str
    vcpu: int
    memory_mib: int
    disk_mib: int
    slots: int | None = Field(description="As the operator has set it. Null if it follows demand.")
    wanted: int
    ready: int
    hits: int
    misses: int
    base_snapshot_bytes: int | None
    problem: str | None


def _show(pool: pools.Pool) -> Pool:
    report = pool.report
    return Pool(
        worker=pool.worker_id,
        template=pool.template,
        template_digest=report.digest,
        org_id=report.realm or None,
        runtime=report.shape.runtime,
        **vars(report.shape.size),
        slots=pool.slots,
        base_snapshot_bytes=report.base_bytes,
        **{name: getattr(report, name) for name in ("wanted", "ready", "hits", "misses", "problem")},
    )


def router(control: Control) -> APIRouter:
    routes = APIRouter(prefix="/admin/api/v1/pools", route_class=Route)

    @routes.get("", operation_id="listPools", responses=errors(403, 503))
    async def list_pools(request: Request) -> list[Pool]:
        """List the warm pools, each with its base snapshot. For the operator."""
        return list(map(_show, await control.pools.all(caller_of(request))))

    @routes.put("", operation_id="sizePool", responses=errors(403, 404, 412, 503, *WITH_BODY))
    async def size_pool(request: Request, body: SizePool) -> list[Pool]:
        """Set the size of a pool, and list them all. For the operator."""
        await control.pools.size(
            caller_of(request),
            None if body.org_id is None else ids.parse(ids.Prefix.NONE, body.org_id),
            body.template,
            RUNTIME_SPELLINGS[body.runtime] if body.runtime else None,
            Resources(body.vcpu, body.memory_mib, body.disk_mib),
            body.slots,
        )
        return await list_pools(request)

    return routes
