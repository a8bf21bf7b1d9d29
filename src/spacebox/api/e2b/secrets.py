"""Routes of secrets."""

from fastapi import APIRouter, Request
from starlette.responses import JSONResponse, Response

from spacebox.api.e2b.requests import Json, Key, Limit, NextToken, done, fresh, listing, refuse
from spacebox.api.gate import caller_of
from spacebox.api.requests import Closed, Map, Paging, Route
from spacebox.control.service import Control
from spacebox.model import ids, times
from spacebox.model.egress.credentials import Reference
from spacebox.model.errors import excerpt, invalid, not_found

_PREFIX = "sec_"


class Change(Closed):
    value: str
    metadata: Map[str] | None = None


class Create(Change):
    name: str
    randomizedPlaceholder: bool | None = None


def _id(reference: Reference) -> str:
    return _PREFIX + ids.bare(reference.id)


def _show(reference: Reference) -> Json:
    return {
        "secretID": _id(reference),
        "name": reference.name,
        "currentVersion": reference.version,
        "metadata": reference.metadata,
        "createdAt": times.timestamp(reference.created_at or times.now()),
        "updatedAt": times.timestamp(reference.updated_at or times.now()),
        "randomizedPlaceholder": False,
        "placeholder": f"${{e2b.secrets.{reference.name}}}",
    }


def router(control: Control) -> APIRouter:
    routes = APIRouter(prefix="/secrets", route_class=Route)

    async def find(request: Request, text: str) -> Reference:
        known = await control.secrets.all(caller_of(request).org_id)
        for wanted in (text, text.lower()):
            if found := next((each for each in known if wanted in (_id(each), each.name)), None):
                return found
        raise not_found(f"the secret {excerpt(text)}")

    @routes.post("")
    async def create(request: Request, body: Create, key: Key = None) -> Response:
        refuse(randomizedPlaceholder=body.randomizedPlaceholder)
        if (name := body.name.lower()).startswith(_PREFIX):
            raise invalid(f"a name cannot start with {_PREFIX}, as ids do", "name")
        made = await control.secrets.create(
            caller_of(request).org_id, fresh(key), name, body.value, body.metadata
        )
        return JSONResponse(_show(made), 201)

    @routes.get("")
    async def list_secrets(request: Request, limit: Limit = 100, token: NextToken = None) -> Response:
        paging = Paging(control.cursors, "e2b secrets", token, limit)
        page = await control.secrets.page(
            caller_of(request).org_id, tuple(paging.after.split()), paging.limit
        )
        return listing(list(map(_show, page.items)), paging, page, lambda last: f"{last.name} {last.id}")

    @routes.get("/{name}")
    async def inspect(request: Request, name: str) -> Json:
        return _show(await find(request, name))

    @routes.post("/{name}")
    async def rotate(request: Request, name: str, body: Change) -> Json:
        old = await find(request, name)
        return _show(await control.secrets.rotate(old.org_id, old.id, body.value, body.metadata))

    @routes.delete("/{name}")
    async def delete(request: Request, name: str) -> Response:
        found = await find(request, name)
        await control.secrets.delete(found.org_id, found.id)
        return done()

    return routes
