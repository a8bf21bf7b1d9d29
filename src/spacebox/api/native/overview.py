"""Routes that show an organization at a glance."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field

from spacebox.api.gate import caller_of
from spacebox.api.requests import Route, errors, target
from spacebox.control.overview import Summary
from spacebox.control.service import Control
from spacebox.model import limits, sandboxes, times


class Sample(BaseModel):
    time: datetime
    cpus: int
    cpu_share: float = Field(description="Of all its CPUs, since the sample before.")
    memory_bytes: int
    disk_bytes: int


class History(BaseModel):
    memory_limit_bytes: int | None
    samples: list[Sample]


class InUse(BaseModel):
    id: str
    name: str | None
    state: str
    template: str | None
    worker: str | None
    unreachable: bool
    memory_limit_bytes: int | None
    sample: Sample | None


class Usage(BaseModel):
    data: list[InUse]


def _show(sample: sandboxes.Sample) -> Sample:
    return Sample(
        time=datetime.fromtimestamp(sample.time, UTC),
        cpus=sample.cpus,
        cpu_share=round(sample.cpu_share, 4),
        memory_bytes=sample.memory,
        disk_bytes=sample.disk,
    )


def _limit(sandbox: sandboxes.Sandbox) -> int | None:
    return sandbox.shape.size.memory_mib * limits.MIB if sandbox.shape else None


def router(control: Control) -> APIRouter:
    routes = APIRouter(prefix="/v1", route_class=Route)

    @routes.get("/overview", operation_id="getOverview", responses=errors(403))
    async def get_overview(
        request: Request, window: Annotated[str, Query(description="Up to 7d.")] = "1h"
    ) -> Summary:
        """Count the sandboxes by state, and the latest 5,000 creates by path and time."""
        seconds = times.whole_seconds(window, "window", int(limits.OPERATION_LIFETIME.total_seconds()))
        return await control.overview.summary(caller_of(request).org_id, seconds)

    @routes.get("/usage", operation_id="getUsage", responses=errors(403))
    async def get_usage(request: Request) -> Usage:
        """What the newest 1,000 running or paused sandboxes use, as their hosts see it every 5 s."""
        return Usage(
            data=[
                InUse(
                    id=each.id,
                    name=each.spec.name,
                    state=each.state,
                    template=each.spec.template or each.spec.image,
                    worker=each.worker_id,
                    unreachable=each.is_cut_off,
                    memory_limit_bytes=_limit(each),
                    sample=_show(sample) if sample else None,
                )
                for each, sample in await control.overview.usage(caller_of(request).org_id)
            ]
        )

    @routes.get("/sandboxes/{sandbox_id}/usage", operation_id="getSandboxUsage", responses=errors(404, 503))
    async def get_sandbox_usage(request: Request, sandbox_id: str) -> History:
        """What one sandbox has used in the last hour, as its host has seen it."""
        sandbox = await control.sandboxes.get(*target(request, sandbox_id))
        samples = await control.statistics.history(sandbox)
        return History(memory_limit_bytes=_limit(sandbox), samples=list(map(_show, samples)))

    return routes
