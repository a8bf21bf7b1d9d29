"""Routes of volumes."""

from datetime import datetime
from typing import Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel

from spacebox.api.gate import caller_of
from spacebox.api.requests import WITH_BODY, Body, IdempotencyKey, Route, errors
from spacebox.control.service import Control
from spacebox.control.volumes import Held
from spacebox.model.shapes import RUNTIME_SPELLINGS


class CreateVolume(Body):
    name: str
    size_mib: int = 1024
    runtime: Literal["firecracker", "fc", "gvisor", "gv"] | None = None


class Volume(BaseModel):
    id: str
    name: str
    size_mib: int
    runtime: str
    writer: str | None
    readers: list[str]
    created_at: datetime


class VolumePage(BaseModel):
    data: list[Volume]
    next_cursor: str | None


def _show(held: Held) -> Volume:
    volume, users = held
    writer = next((sandbox_id for sandbox_id, writes in users.items() if writes), None)
    return Volume(**vars(volume), writer=writer, readers=[] if writer else list(users))


def router(control: Control) -> APIRouter:
    routes = APIRouter(prefix="/v1/volumes", route_class=Route)

    @routes.post(
        "", operation_id="createVolume", status_code=201, responses=errors(409, 412, 429, 503, *WITH_BODY)
    )
    async def create_volume(request: Request, key: IdempotencyKey, body: CreateVolume) -> Volume:
        """Create an empty volume, for one runtime."""
        runtime = RUNTIME_SPELLINGS[body.runtime] if body.runtime else None
        return _show(
            await control.volumes.create(caller_of(request).org_id, key, body.name, body.size_mib, runtime)
        )

    @routes.get("", operation_id="listVolumes", responses=errors())
    async def list_volumes(request: Request) -> VolumePage:
        """List volumes by name."""
        return VolumePage(
            data=list(map(_show, await control.volumes.all(caller_of(request).org_id))), next_cursor=None
        )

    @routes.get("/{volume}", operation_id="getVolume", responses=errors(404))
    async def get_volume(request: Request, volume: str) -> Volume:
        """Read a volume, by name or id, with up to 100 of the sandboxes that hold it."""
        return _show(await control.volumes.get(caller_of(request).org_id, volume))

    @routes.delete("/{volume}", operation_id="deleteVolume", status_code=204, responses=errors(404, 409))
    async def delete_volume(request: Request, volume: str) -> None:
        """Delete a volume that no sandbox holds."""
        await control.volumes.delete(caller_of(request).org_id, volume)

    return routes
