"""Routes of a sandbox's life."""

import math
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Annotated, Literal
from urllib.parse import unquote

from fastapi import APIRouter, Query, Request
from starlette.responses import JSONResponse, Response

from spacebox.api.e2b import names, networks, references
from spacebox.api.e2b import sandbox_replies as replies
from spacebox.api.e2b import sandbox_requests as bodies
from spacebox.api.e2b.requests import Json, Key, Limit, NextToken, done, fresh, listing, refuse, refuse_query
from spacebox.api.gate import caller_of
from spacebox.api.requests import Paging, Route
from spacebox.control.service import Control
from spacebox.control.updates import Update
from spacebox.model import built_ins, ids, limits, states
from spacebox.model.accounts import Caller
from spacebox.model.egress import profiles
from spacebox.model.egress.policy import Policy
from spacebox.model.errors import Code, SpaceError, excerpt, invalid, not_found
from spacebox.model.sandboxes import Sandbox, SandboxFilter
from spacebox.model.states import Action, State
from spacebox.wire.racing import within

# The SDKs give up on a request after a minute.
_TEMPLATE_SECONDS = 15
_CONNECT_TRIES = 3


def _known(sandbox: Sandbox) -> Sandbox:
    if replies.state_of(sandbox) is None:
        cause = f", which has failed ({sandbox.failure.message})," if sandbox.failure else ""
        raise not_found(f"the sandbox {ids.bare(sandbox.id)}{cause}")
    return sandbox


def _pairs(text: str) -> tuple[tuple[str, str], ...]:
    """Keys and values are encoded twice more than a query is."""
    pairs = [pair.partition("=") for pair in text.split("&") if pair]
    if len(pairs) > limits.METADATA.entries or not all(sign for _, sign, _ in pairs):
        raise invalid(f"metadata takes up to {limits.METADATA.entries} pairs of key=value", "metadata")
    found = tuple((unquote(unquote(key)), unquote(unquote(value))) for key, _, value in pairs)
    limits.check_metadata(dict(found))
    return found


class _Lives:
    def __init__(self, control: Control) -> None:
        self._control = control

    async def act(self, caller: Caller, sandbox_id: str, action: Action, term: int | None = None) -> None:
        operation = await self._control.sandboxes.act(caller, fresh(), sandbox_id, action, term)
        await self._control.operations.finish(operation)

    async def update(self, caller: Caller, sandbox_id: str, update: Update) -> None:
        operation = await self._control.updates.update(caller, fresh(), sandbox_id, update)
        await self._control.operations.finish(operation)

    async def settled(self, caller: Caller, text: str) -> Sandbox:
        return _known(await self._control.sandboxes.settled(caller.org_id, names.sandbox_id(text)))

    async def _policy(self, caller: Caller, body: bodies.Create, template: str) -> Policy | None:
        if (policy := body.own_policy()) or not (body.has_network_rules or body.interception):
            return policy
        asked = body.network or networks.Both()
        policy = await networks.policy(
            self._control, caller.org_id, template, asked, body.allow_internet_access
        )
        return replace(policy, intercept=True, intercepts_all=True) if body.interception else policy

    async def create(self, caller: Caller, key: str, body: bodies.Create, chosen: list[str]) -> Sandbox:
        control = self._control
        spec = body.spec("")
        spec = replace(spec, template=await references.resolve(control, caller, body.templateID))
        policy = await self._policy(caller, body, spec.template)
        try:
            await within(_TEMPLATE_SECONDS, control.built_ins.require(caller.org_id, spec.template))
        except TimeoutError:
            message = f"{built_ins.wait_for(spec.template_name)}. The build goes on; try again"
            raise SpaceError(Code.NOT_READY, message, retry_after=1) from None
        operation = await control.creation.create(
            caller, key, spec, policy, body.mounts(), chosen, True, networks.usual(control.settings)
        )
        if fault := (await control.operations.wait(caller.org_id, operation.id, math.inf)).fault:
            with suppress(SpaceError):  # nobody has been told its id
                await self.act(caller, operation.sandbox_id, Action.DELETE)
            raise fault.error()
        return await self.settled(caller, ids.bare(operation.sandbox_id))

    async def _bring_up(self, caller: Caller, sandbox: Sandbox, body: bodies.Connect) -> None:
        assert sandbox.shape
        refuse(memoryMB=body.memoryMB not in (None, sandbox.shape.size.memory_mib))
        if body.cpuCount is not None:
            await self.update(caller, sandbox.id, Update(vcpu=body.cpuCount))
        action = Action.START if sandbox.state is State.STOPPED else Action.WAKE
        if body.memory is False and sandbox.state is State.SUSPENDED and sandbox.shape.runtime.has_own_disk:
            action = Action.BOOT
        elif body.memory is False and action is Action.WAKE:
            await self.act(caller, sandbox.id, Action.KILL)
            action = Action.START
        await self.act(caller, sandbox.id, action, body.timeout)

    async def connect(self, caller: Caller, text: str, body: bodies.Connect) -> tuple[Sandbox, bool]:
        """With whether it had to be woken. Its deadline may come at any moment meanwhile."""
        woken = False
        for _ in range(_CONNECT_TRIES):
            sandbox = await self.settled(caller, text)
            pauses = sandbox.spec.lifetime.at_deadline is not Action.DELETE
            refuse(autoPause=body.autoPause not in (None, pauses))
            try:
                if sandbox.state is not State.RUNNING:
                    await self._bring_up(caller, sandbox, body)
                    woken = True
                updates = self._control.updates
                return await updates.set_deadline(
                    caller.org_id, sandbox.id, body.timeout, only_later=True
                ), woken
            except SpaceError as error:
                if error.details.get("reason") != "sandbox_not_running":
                    raise
        raise SpaceError(Code.SERVICE_UNAVAILABLE, "the sandbox keeps being paused", retry_after=1)

    async def set_deadline(self, caller: Caller, text: str, seconds: int, *, only_later: bool) -> None:
        sandbox = await self.settled(caller, text)
        try:
            await self._control.updates.set_deadline(
                caller.org_id, sandbox.id, seconds, only_later=only_later
            )
        except SpaceError as error:
            raise not_found(f"a running sandbox {text}") if error.code is Code.CONFLICT else error from None


def router(control: Control, data_plane: tuple[str, int]) -> APIRouter:
    routes, lives = APIRouter(route_class=Route), _Lives(control)

    def opened(request: Request, sandbox: Sandbox) -> Json:
        return replies.opened(control, sandbox, replies.domain(control.settings, data_plane, request))

    async def read(request: Request, text: str) -> Sandbox:
        return _known(await control.sandboxes.get(caller_of(request).org_id, names.sandbox_id(text)))

    @routes.post("/sandboxes")
    @routes.post("/v2/sandboxes")
    async def create(request: Request, body: bodies.Create, key: Key = None) -> Response:
        chosen = request.headers.getlist(profiles.HEADER)
        sandbox = await lives.create(caller_of(request), fresh(key), body, chosen)
        if key is None and await request.is_disconnected():  # so nobody will ever learn its id
            await lives.act(caller_of(request), sandbox.id, Action.DELETE)
        return JSONResponse(opened(request, sandbox), 201)

    @routes.get("/sandboxes")
    @routes.get("/v2/sandboxes")
    async def list_sandboxes(
        request: Request,
        state: Annotated[list[str], Query(default_factory=list)],
        metadata: str = "",
        order: Literal["asc", "desc"] = "desc",
        since: Annotated[datetime | None, Query(alias="startedAfter")] = None,
        template: str | None = None,
        limit: Limit = 100,
        token: NextToken = None,
    ) -> Response:
        refuse_query(request, "state", "metadata", "order", "startedAfter", "template", "limit", "nextToken")
        usual = list(replies.STATES) if request.url.path.startswith("/v2") else ["running"]
        asked = {each for entry in state for each in entry.split(",")} or set(usual)
        if unknown := asked - replies.STATES.keys():
            raise invalid(f"{excerpt(min(unknown))} is not a state; use running or paused", "state")
        if since and since.tzinfo is None:
            raise invalid("startedAfter needs a time zone", "startedAfter")
        among = tuple(each for name in asked for each in replies.STATES[name])
        wanted = SandboxFilter(
            among, _pairs(metadata), since, template and names.split(template)[0], order == "asc"
        )
        paging = Paging(control.cursors, f"e2b sandboxes {order}", token, limit)
        page = await control.sandboxes.page(caller_of(request), wanted, paging.before, paging.limit)
        shown = list(map(replies.listed, page.items))
        return listing(shown, paging, page, lambda last: f"{last.created_at.isoformat()} {last.id}")

    @routes.get("/sandboxes/{name}")
    async def inspect(request: Request, name: str) -> Json:
        its_domain = replies.domain(control.settings, data_plane, request)
        return replies.detailed(control, await read(request, name), its_domain)

    @routes.delete("/sandboxes/{name}")
    async def kill(request: Request, name: str) -> Response:
        await lives.act(caller_of(request), names.sandbox_id(name), Action.DELETE)
        return done()

    @routes.post("/sandboxes/{name}/timeout")
    async def set_timeout(request: Request, name: str, body: bodies.Timeout) -> Response:
        await lives.set_deadline(caller_of(request), name, body.timeout, only_later=False)
        return done()

    @routes.post("/sandboxes/{name}/refreshes")
    async def refresh(request: Request, name: str, body: bodies.Refresh | None = None) -> Response:
        await lives.set_deadline(
            caller_of(request), name, (body or bodies.Refresh()).duration, only_later=True
        )
        return done()

    @routes.post("/sandboxes/{name}/pause")
    async def pause(request: Request, name: str, body: bodies.Pause | None = None) -> Response:
        caller, body = caller_of(request), body or bodies.Pause()
        if (sandbox := await lives.settled(caller, name)).state in states.SAVED:
            raise SpaceError(Code.CONFLICT, "the sandbox is paused already")
        if body.requireHealthyGuest and sandbox.state is State.RUNNING:
            await control.statistics.of(caller.org_id, sandbox.id)
        await lives.act(caller, sandbox.id, Action.KILL if body.memory is False else Action.SUSPEND)
        return done()

    @routes.post("/sandboxes/{name}/connect")
    @routes.post("/v2/sandboxes/{name}/connect")
    async def connect(request: Request, name: str, body: bodies.Connect | None = None) -> Response:
        sandbox, woken = await lives.connect(caller_of(request), name, body or bodies.Connect())
        return JSONResponse(opened(request, sandbox), 201 if woken else 200)

    @routes.post("/sandboxes/{name}/resume")
    async def resume(request: Request, name: str, body: bodies.Connect | None = None) -> Response:
        if (await lives.settled(caller_of(request), name)).state is State.RUNNING:
            raise SpaceError(Code.CONFLICT, "the sandbox is running already")
        return await connect(request, name, body)

    @routes.post("/sandboxes/{name}/fork")
    async def fork(request: Request, name: str, body: bodies.Fork | None = None, key: Key = None) -> Response:
        caller, body = caller_of(request), body or bodies.Fork()
        parent = await lives.settled(caller, name)
        operation = await control.snapshots.fork(caller, fresh(key), parent.id, body.count, body.timeout)
        results: list[Json] = []
        for child in (await control.operations.finish(operation)).outcome.children:
            try:
                if child.fault:
                    raise child.fault.error()
                results.append(
                    {"sandbox": opened(request, await read(request, ids.bare(child.sandbox_id or "")))}
                )
            except SpaceError as error:
                results.append({"error": {"code": error.status, "message": error.message}})
        return JSONResponse(results, 201)

    @routes.get("/sandboxes/{name}/metrics")
    async def metrics(request: Request, name: str, start: int = 0, end: int = 2**62) -> list[Json]:
        samples = await control.statistics.history(sandbox := await read(request, name))
        return [replies.metric(sandbox, each) for each in samples if start <= each.time <= end]

    @routes.put("/sandboxes/{name}/network")
    async def update_network(request: Request, name: str, body: networks.Update) -> Response:
        caller, sandbox = caller_of(request), await read(request, name)
        policy = await networks.policy(
            control, caller.org_id, sandbox.spec.template, body, body.allow_internet_access
        )
        await lives.update(caller, sandbox.id, Update(policy=(policy,)))
        return done()

    @routes.put("/sandboxes/{name}/paused-retention")
    async def set_retention(request: Request, name: str, body: bodies.PausedRetention) -> Response:
        update = Update(lifetime={"at_rest": body.pausedRetentionSeconds})
        await lives.update(caller_of(request), (await read(request, name)).id, update)
        return done()

    return routes
