"""Routes of builds, their uploads, and the logins to registries."""

from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Request, Response
from pydantic import BaseModel, Field

from spacebox.api.gate import caller_of
from spacebox.api.native.template_settings import ClosedResources, TemplateSettings
from spacebox.api.native.transfers import ARCHIVE
from spacebox.api.requests import (
    WITH_BODY,
    Body,
    Closed,
    IdempotencyKey,
    Items,
    Limit,
    Map,
    Paging,
    Route,
    body_chunks,
    errors,
)
from spacebox.control.service import Control
from spacebox.dataplane import sse
from spacebox.model import ids, limits
from spacebox.model.builds import requests
from spacebox.model.egress.documents import read_policy
from spacebox.model.errors import invalid
from spacebox.model.shapes import RUNTIME_SPELLINGS
from spacebox.model.templates import parse_reference


class StartBuild(Closed):
    """It takes a `dockerfile`, an `image`, an `archive` or a `sandbox_id`."""

    template: str = Field(description="NAME or NAME:TAG.")
    tags: Items[str] = Field([], description="Further ones.")
    dockerfile: str | None = None
    context: str | None = Field(None, description="The upload that the Dockerfile copies from.")
    build_args: Map[str] = {}
    target: str | None = None
    image: str | None = Field(None, description="In a registry; or which of an archive's.")
    archive: str | None = Field(None, description="The upload of an OCI layout, or of `docker save`.")
    sandbox_id: str | None = None
    settings: TemplateSettings | None = None
    system: bool = False
    pull: bool = False
    no_cache: bool = False
    runtime: Literal["firecracker", "fc", "gvisor", "gv"] | None = None
    resources: ClosedResources | None = Field(None, description="Of the steps' sandboxes.")
    network_policy: dict[str, Any] | None = Field(
        None, description="Of the same. Else internet and packages."
    )
    dry_run: bool = Field(False, description="Only check the request, apart from its uploads.")

    def request(self) -> requests.Request:
        if (reference := parse_reference(self.template)).tag is None:
            raise invalid("a build gives the digest; name the template as NAME or NAME:TAG", "template")
        sandbox_id = None if self.sandbox_id is None else ids.parse(ids.Prefix.SANDBOX, self.sandbox_id)
        files = self.dockerfile, self.context, self.build_args, self.target
        return requests.Request(
            reference.name,
            tuple(dict.fromkeys((reference.tag, *self.tags))),
            requests.Source(*files, self.image, self.archive, sandbox_id),
            self.settings.declarations() if self.settings else requests.Declarations(),
            self.system,
            self.pull,
            not self.no_cache,
            RUNTIME_SPELLINGS[self.runtime] if self.runtime else None,
            (self.resources or ClosedResources()).value(),
            None if self.network_policy is None else read_policy(self.network_policy),
        )


class BuildError(BaseModel):
    code: str
    message: str
    reason: str | None = None
    line: int | None = None
    output: str | None = None


class Build(BaseModel):
    id: str
    template: str
    tags: list[str]
    system: bool
    state: requests.BuildState
    reference: str | None
    error: BuildError | None
    created_at: datetime
    completed_at: datetime | None


class BuildPage(BaseModel):
    data: list[Build]
    next_cursor: str | None


class LogPage(BaseModel):
    data: list[requests.LogEntry]
    next_cursor: str | None


class Upload(BaseModel):
    id: str


class SetLogin(Body):
    username: str
    password: str


class RegistryLogin(BaseModel):
    registry: str
    username: str
    updated_at: datetime


class RegistryLoginPage(BaseModel):
    data: list[RegistryLogin]
    next_cursor: str | None


def _show(build: requests.Build) -> Build:
    error = build.fault and build.fault.details | {"code": build.fault.code, "message": build.fault.message}
    return Build(
        **{name: getattr(build, name) for name in ("id", "system", "state", "created_at", "completed_at")},
        template=build.name,
        tags=list(build.request.tags),
        reference=build.digest and f"{build.name}@{build.digest}",
        error=BuildError.model_validate(error) if error else None,
    )


def _id(text: str) -> str:
    return ids.parse(ids.Prefix.BUILD, text)


def router(control: Control) -> APIRouter:
    routes, cases = APIRouter(prefix="/v1", route_class=Route), control.builds

    @routes.post(
        "/uploads",
        operation_id="createUpload",
        status_code=201,
        responses=errors(429, 503),
        openapi_extra={"requestBody": ARCHIVE},
    )
    async def create_upload(request: Request) -> Upload:
        """Store the body, a tar that may be compressed, for one build."""
        return Upload(id=await cases.upload(caller_of(request).org_id, body_chunks(request)))

    @routes.post(
        "/builds",
        operation_id="startBuild",
        status_code=202,
        response_model=Build,
        responses=errors(403, 404, 409, 412, 429, *WITH_BODY)
        | {204: {"description": "A dry run has passed."}},
    )
    async def start_build(request: Request, key: IdempotencyKey, body: StartBuild) -> Build | Response:
        """Make a release: from a Dockerfile, an image or a sandbox."""
        if body.dry_run:
            await cases.check(caller_of(request), body.request())
            return Response(status_code=204)
        return _show(await cases.start(caller_of(request), key, body.request()))

    @routes.get("/builds", operation_id="listBuilds", responses=errors())
    async def list_builds(
        request: Request, template: str | None = None, limit: Limit = 0, cursor: str | None = None
    ) -> BuildPage:
        """List builds, newest first."""
        paging = Paging(control.cursors, "builds", cursor, limit)
        page = await cases.page(caller_of(request), template, paging.after, paging.limit)
        return BuildPage(
            data=list(map(_show, page.items)), next_cursor=paging.next_cursor(page, lambda last: last.id)
        )

    @routes.post("/builds/{build_id}:cancel", operation_id="cancelBuild", responses=errors(404))
    async def cancel_build(request: Request, build_id: str) -> Build:
        """End a build, which then changes no template."""
        return _show(await cases.cancel(caller_of(request), _id(build_id)))

    @routes.get("/builds/{build_id}", operation_id="getBuild", responses=errors(404))
    async def get_build(request: Request, build_id: str) -> Build:
        """Read a build."""
        return _show(await cases.get(caller_of(request), _id(build_id)))

    @routes.get(
        "/builds/{build_id}/logs",
        operation_id="getBuildLogs",
        response_model=LogPage,
        responses=errors(404) | {200: {"content": sse.OPENAPI_CONTENT}},
    )
    async def get_build_logs(
        request: Request,
        build_id: str,
        limit: Limit = 0,
        cursor: str | None = None,
        after: Annotated[int, Header(alias="Last-Event-ID", ge=0)] = 0,
    ) -> LogPage | Response:
        """A page of its log; or as SSE all of it, until an event `end` that has the build."""
        caller, build_id = caller_of(request), _id(build_id)
        if not sse.wanted(request.headers.get("accept")):
            paging = Paging(control.cursors, "build-logs", cursor, min(limit, limits.PAGE_DEFAULT))
            page = await cases.log(caller, build_id, int(paging.after or 0), paging.limit)
            following = paging.next_cursor(page, lambda last: str(last.sequence))
            return LogPage(data=list(page.items), next_cursor=following)
        await cases.get(caller, build_id)

        async def chunks() -> sse.Chunks:
            async for news in cases.follow(caller, build_id, after):
                if isinstance(news, requests.LogEntry):
                    yield sse.encode("log", {"type": "log", "text": news.text}, news.sequence)
                elif news:
                    yield sse.encode("end", {"type": "end", "build": _show(news).model_dump(mode="json")})
                else:
                    yield sse.HEARTBEAT

        return sse.EventStream.of(chunks)

    @routes.get("/registry-logins", operation_id="listRegistryLogins", responses=errors())
    async def list_registry_logins(request: Request) -> RegistryLoginPage:
        """List the organization's logins to registries, without their passwords."""
        found = await control.registry_logins.all(caller_of(request).org_id)
        return RegistryLoginPage(data=[RegistryLogin(**vars(each)) for each in found], next_cursor=None)

    @routes.put(
        "/registry-logins/{registry}", operation_id="setRegistryLogin", responses=errors(412, *WITH_BODY)
    )
    async def set_registry_login(request: Request, registry: str, body: SetLogin) -> RegistryLogin:
        """Store a login, which the organization's pulls from that registry then use."""
        login = await control.registry_logins.put(
            caller_of(request).org_id, registry, body.username, body.password
        )
        return RegistryLogin(**vars(login))

    @routes.delete(
        "/registry-logins/{registry}",
        operation_id="deleteRegistryLogin",
        status_code=204,
        responses=errors(404),
    )
    async def delete_registry_login(request: Request, registry: str) -> None:
        """Delete one."""
        await control.registry_logins.delete(caller_of(request).org_id, registry)

    return routes
