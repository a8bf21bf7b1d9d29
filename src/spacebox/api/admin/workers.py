"""Routes of the workers."""

from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from spacebox.api.gate import caller_of
from spacebox.api.requests import WITH_BODY, Closed, Route, errors
from spacebox.control.membership import Standing
from spacebox.control.service import Control
from spacebox.model import times
from spacebox.model.fleet import Mode
from spacebox.wire.joining import Admission, Application

_MODES = {
    "cordon": (Mode.CORDONED, "Keep new sandboxes off a worker."),
    "drain": (Mode.DRAINING, "Also move those that it has."),
    "uncordon": (Mode.OPEN, "End a cordon or a drain."),
}


class Worker(BaseModel):
    name: str
    address: str
    reachable: bool
    mode: Mode
    version: str | None
    runtimes: list[str]
    features: list[str]
    promised_mib: int
    most_mib: int
    sandboxes: int = Field(description="Those that have an instance on it, or their only snapshot.")
    snapshots: int = Field(description="Checkpoints that it alone has.")
    volumes: int
    created_at: datetime


class Placed(BaseModel):
    id: str
    org_id: str
    state: str
    has_volumes: bool


class CreateJoinToken(Closed):
    expires_in: str = "15m"
    uses: int = 1


class JoinToken(BaseModel):
    token: str
    expires_at: datetime


def _show(standing: Standing) -> Worker:
    worker, offer = standing.worker, standing.worker.offer
    return Worker(
        name=worker.id,
        version=offer.version if offer else None,
        runtimes=list(offer.runtimes if offer else ()),
        features=list(offer.features if offer else ()),
        **{name: getattr(worker, name) for name in ("address", "reachable", "mode", "created_at")},
        **{name: getattr(worker.load, name) for name in ("promised_mib", "most_mib")},
        **{name: getattr(standing, name) for name in ("sandboxes", "snapshots", "volumes")},
    )


def router(control: Control) -> APIRouter:
    routes, cases = APIRouter(prefix="/admin/api/v1/workers", route_class=Route), control.membership

    @routes.get("", operation_id="listWorkers", responses=errors(403))
    async def list_workers(request: Request) -> list[Worker]:
        """List the workers. For the operator."""
        return list(map(_show, await cases.all(caller_of(request))))

    @routes.post(
        ":token", operation_id="createJoinToken", status_code=201, responses=errors(403, 412, *WITH_BODY)
    )
    async def create_token(request: Request, body: CreateJoinToken) -> JoinToken:
        """Make a token by which workers join. For the operator."""
        seconds = times.whole_seconds(body.expires_in, "expires_in")
        token = await cases.token(caller_of(request), seconds, body.uses)
        return JoinToken(token=token, expires_at=times.now() + timedelta(seconds=seconds))

    @routes.post(":join", operation_id="joinWorker", include_in_schema=False)
    async def join(body: Application) -> Admission:
        return await cases.join(body)

    @routes.get("/{name}", operation_id="getWorker", responses=errors(403, 404))
    async def get_worker(request: Request, name: str) -> Worker:
        """Read a worker. For the operator."""
        return _show(await cases.get(caller_of(request), name))

    @routes.get("/{name}/sandboxes", operation_id="listWorkerSandboxes", responses=errors(403, 404))
    async def list_its_sandboxes(request: Request, name: str) -> list[Placed]:
        """List the sandboxes that depend on a worker. For the operator."""
        found = await cases.sandboxes(caller_of(request), name)
        return [
            Placed(id=each.id, org_id=each.org_id, state=each.state, has_volumes=bool(each.spec.mounts))
            for each in found
        ]

    def setting(mode: Mode) -> Callable[..., Awaitable[Worker]]:
        async def set_mode(request: Request, name: str) -> Worker:
            return _show(await cases.set_mode(caller_of(request), name, mode))

        return set_mode

    for verb, (mode, description) in _MODES.items():
        routes.add_api_route(
            f"/{{name}}:{verb}",
            setting(mode),
            methods=["POST"],
            name=f"{verb}_worker",
            description=f"{description} For the operator.",
            operation_id=f"{verb}Worker",
            responses=errors(403, 404, 412),
        )

    @routes.delete(
        "/{name}", operation_id="removeWorker", status_code=204, responses=errors(403, 404, 409, 412)
    )
    async def remove_worker(request: Request, name: str, force: bool = False) -> None:
        """Remove a worker. With `force`, an unreachable one and all that it alone has. For the operator."""
        await cases.remove(caller_of(request), name, force)

    return routes
