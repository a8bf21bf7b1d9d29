"""Routes of snapshots, which are the kept ones."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from starlette.responses import JSONResponse, Response

from spacebox.api.e2b import names
from spacebox.api.e2b.requests import Json, Key, Limit, NextToken, fresh, listing, refuse
from spacebox.api.gate import caller_of
from spacebox.api.requests import Closed, Paging, Route
from spacebox.control.service import Control
from spacebox.model import ids, limits
from spacebox.model.errors import Code, SpaceError, invalid


class Create(Closed):
    name: str | None = None
    memory: bool | None = None


def _show(snapshot_id: str, label: str | None) -> Json:
    known_as = [f"{label}:{names.DEFAULT_TAG}"] if label else []
    return {"snapshotID": f"{snapshot_id}:{names.DEFAULT_TAG}", "names": known_as}


def _label(text: str) -> str:
    name, tag = names.split(text)
    if tag not in (None, names.DEFAULT_TAG) or name.startswith(ids.Prefix.SNAPSHOT):
        raise invalid(f"a snapshot's name takes no tag, and cannot start with {ids.Prefix.SNAPSHOT}", "name")
    return names.new_name(name)


async def delete(control: Control, org_id: str, name: str) -> bool:
    """By id, or all that have the name. Whether there were any."""
    if name.startswith(ids.Prefix.SNAPSHOT):
        await control.snapshots.delete(org_id, None, ids.parse(ids.Prefix.SNAPSHOT, name))
        return True
    named = (await control.snapshots.kept(org_id, None, name.lower(), "", limits.PAGE_ITEMS)).items
    for each in named:
        await control.snapshots.delete(org_id, None, each.id)
    return bool(named)


def router(control: Control) -> APIRouter:
    routes = APIRouter(route_class=Route)

    @routes.post("/sandboxes/{name}/snapshots")
    async def create(request: Request, name: str, body: Create | None = None, key: Key = None) -> Response:
        caller, body = caller_of(request), body or Create()
        refuse(memory=body.memory is False)
        label = _label(body.name) if body.name else None
        if label and await control.templates.is_system(caller, label) is not None:
            raise SpaceError(Code.CONFLICT, f"{label} is the name of a template")
        operation = await control.snapshots.checkpoint(caller, fresh(key), names.sandbox_id(name), None, True)
        made = str((await control.operations.finish(operation)).outcome.snapshot_id)
        if label:
            await control.snapshots.relabel(caller.org_id, made, label)
        return JSONResponse(_show(made, label), 201)

    @routes.get("/snapshots")
    async def list_snapshots(
        request: Request,
        sandbox: Annotated[str | None, Query(alias="sandboxID")] = None,
        name: str | None = None,
        limit: Limit = 100,
        token: NextToken = None,
    ) -> Response:
        paging = Paging(control.cursors, "e2b snapshots", token, limit)
        wanted = sandbox and names.sandbox_id(sandbox), name and names.new_name(names.split(name)[0])
        page = await control.snapshots.kept(caller_of(request).org_id, *wanted, paging.after, paging.limit)
        return listing(
            [_show(each.id, each.label) for each in page.items], paging, page, lambda last: last.id
        )

    return routes
