"""Routes that build a template."""

from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from starlette.responses import JSONResponse, Response

from spacebox.api.e2b import names, references
from spacebox.api.e2b.requests import Json, refuse
from spacebox.api.gate import caller_of
from spacebox.api.requests import Closed, Items, Route, body_chunks
from spacebox.control.derived_tokens import Purpose
from spacebox.control.service import Control
from spacebox.dataplane.previews import own_origin
from spacebox.model import built_ins, ids, limits, times
from spacebox.model.accounts import Caller
from spacebox.model.builds import images, recipes, requests
from spacebox.model.builds.recipes import Recipe, Verb
from spacebox.model.builds.requests import Build, BuildState
from spacebox.model.errors import Code, SpaceError, excerpt, invalid, not_found
from spacebox.model.shapes import Resources
from spacebox.model.templates import Defaults

_DEFAULT_IMAGES = ("e2bdev/base", "e2bdev/base:latest")
_STATUS = {BuildState.SUCCEEDED: "ready", BuildState.FAILED: "error", BuildState.CANCELED: "error"}


class Announce(Closed):
    name: str | None = None
    alias: str | None = None
    tags: Items[str] | None = None
    teamID: str | None = None
    cpuCount: int | None = None
    memoryMB: int | None = None
    maxCpuCount: int | None = None
    maxMemoryMB: int | None = None
    minFreeDiskMb: int | None = None


class Step(Closed):
    type: str
    args: Items[str] | None = None
    filesHash: str | None = None
    force: bool | None = None
    forceUpload: bool | None = None
    """The SDK has seen to that by now."""

    def value(self) -> recipes.Step:
        if self.type.upper() not in Verb.__members__:
            raise invalid(f"{excerpt(self.type)} is no step; there are {', '.join(Verb)}", "steps")
        return recipes.Step(
            Verb(self.type.upper()), tuple(self.args or ()), self.filesHash or None, bool(self.force)
        )


class Start(Closed):
    fromImage: str | None = None
    fromTemplate: str | None = None
    fromImageRegistry: dict[str, Any] | None = None
    force: bool | None = None
    steps: Items[Step] | None = None
    startCmd: str | None = None
    readyCmd: str | None = None


def status_of(build: Build) -> str:
    return _STATUS.get(build.state, "building")


def _login(control: Control, caller: Caller, image: str, given: dict[str, Any]) -> str:
    logins = {
        "registry": (given.get("username"), given.get("password")),
        "gcp": ("_json_key", given.get("serviceAccountJson")),
    }
    username, password = logins.get(str(given.get("type")), (None, None))
    if not (isinstance(username, str) and isinstance(password, str)):
        raise invalid(
            "fromImageRegistry must have the type registry or gcp, with its login", "fromImageRegistry"
        )
    if (registry := images.parse(image).registry) is None:
        raise invalid("with fromImageRegistry, the image's name must start with its registry", "fromImage")
    return control.registry_logins.seal(caller.org_id, registry, username, password)


async def _recipe(control: Control, caller: Caller, body: Start) -> Recipe:
    if bool(body.fromImage) == bool(body.fromTemplate):
        raise invalid("a build takes either fromImage or fromTemplate")
    limits.check_range(len(body.steps or ()), 0, limits.INSTRUCTIONS, "the number of steps")
    rest = tuple(each.value() for each in body.steps or ()), body.startCmd or None, body.readyCmd or None
    if body.fromImage and body.fromImage not in _DEFAULT_IMAGES:
        sealed = (
            _login(control, caller, body.fromImage, body.fromImageRegistry)
            if body.fromImageRegistry
            else None
        )
        return Recipe(body.fromImage, False, *rest, sealed)
    refuse(fromImageRegistry=body.fromImageRegistry)
    if base := await references.release(control, caller, body.fromTemplate or built_ins.BASE):
        return Recipe(base, True, *rest)
    raise not_found(f"the template {excerpt(body.fromTemplate or '')}")


def _reason(build: Build) -> Json:
    if build.fault is None:
        return {"message": "the build was canceled"}
    details, recipe, message = build.fault.details, build.request.source.recipe, build.fault.message
    number = details.get("step", "base")
    if recipe and number.isdigit() and (step := recipe.steps[int(number) - 1]).verb is Verb.RUN:
        if details.get("reason") == "unknown_user":
            message = f"command failed: unauthenticated: invalid username: '{step.word(1)}'"
        message = f"failed to run command '{step.word(0)}': {message}"
    return {"message": "\n".join(filter(None, (message, details.get("output")))), "step": number}


def router(control: Control) -> APIRouter:
    routes, derived = APIRouter(route_class=Route), control.derived_tokens

    @routes.post("/v3/templates")
    async def announce(request: Request, body: Announce) -> Response:
        refuse(teamID=body.teamID, maxCpuCount=body.maxCpuCount, maxMemoryMB=body.maxMemoryMB)
        written, tag = names.split(body.name or body.alias or "")
        given = [*([] if tag is None else [tag]), *(body.tags or ())[: limits.TAGS + 1]]
        name, tags = (
            names.new_name(written),
            tuple(dict.fromkeys(map(names.new_tag, given or [names.DEFAULT_TAG]))),
        )
        # A template takes none of a sandbox's disk, so all of that is free.
        disk = body.minFreeDiskMb if (body.minFreeDiskMb or 0) > control.settings.default_disk_mib else None
        resources = Resources(body.cpuCount, body.memoryMB, disk)
        usual = built_ins.resources_of(built_ins.BASE).within(control.settings.largest_size)
        declared = requests.Declarations(defaults=Defaults(resources.over(usual)))
        draft = requests.Request(
            name, tags, requests.Source(), declared, resources=replace(resources, disk_mib=None)
        )
        build_id = await control.builds.announce(caller_of(request), draft)
        shown = {"templateID": name, "buildID": build_id.removeprefix(ids.Prefix.BUILD), "public": False}
        return JSONResponse(
            shown | {"names": [name], "aliases": [name], "tags": list(map(names.swapped, tags))}, 202
        )

    @routes.get("/templates/{name}/files/{digest}")
    async def find_files(request: Request, name: str, digest: str) -> Response:
        org_id = caller_of(request).org_id
        present = await control.builds.has_upload(org_id, names.new_name(digest))
        expiry = int((times.now() + limits.UPLOAD_LIFETIME).timestamp())
        token = derived.issue(Purpose.UPLOAD, org_id, f"{digest} {expiry}")
        origin = own_origin(request, control.settings.public_url)
        url = f"{origin}/templatefiles/{digest}?expires={expiry}&signature={token}"
        return JSONResponse({"present": present, "url": url}, 201)

    @routes.put("/templatefiles/{digest}")
    async def upload(request: Request, digest: str, expires: int, signature: str) -> Response:
        org_id = derived.subject(Purpose.UPLOAD, ids.Prefix.NONE, signature, f"{digest} {expires}")
        if org_id is None or expires < times.now().timestamp():
            raise SpaceError(Code.UNAUTHORIZED, "the address for this upload is wrong, or has expired")
        await control.builds.upload(org_id, body_chunks(request), names.new_name(digest))
        return Response()

    @routes.post("/v2/templates/{name}/builds/{build}")
    async def start(request: Request, name: str, build: str, body: Start) -> Response:
        caller, build_id = caller_of(request), names.build_id(build)
        if (draft := await control.builds.draft(caller, build_id)) is None:
            await control.builds.get(caller, build_id)  # a request that is repeated finds it started
        else:
            source = requests.Source(recipe=await _recipe(control, caller, body))
            whole = replace(draft, source=source, cached=not body.force, pull=bool(body.force))
            await control.builds.start(caller, build_id, whole, build_id)
        return JSONResponse({}, 202)

    @routes.get("/templates/{name}/builds/{build}/status")
    async def status(
        request: Request, name: str, build: str, offset: Annotated[int, Query(alias="logsOffset", ge=0)] = 0
    ) -> Json:
        caller, build_id = caller_of(request), names.build_id(build)
        shown: Json = {"templateID": name, "buildID": build, "logs": [], "logEntries": []}
        if await control.builds.draft(caller, build_id):
            return shown | {"status": "waiting"}
        found, entries = await control.builds.standing(caller, build_id, offset)
        now, texts = times.timestamp(times.now()), [each.text.removesuffix("\n") for each in entries]
        shown |= {
            "logs": texts,
            "logEntries": [{"timestamp": now, "level": "info", "message": each} for each in texts],
        }
        # The older SDK stops reading at the first reply that reports the end.
        if len(entries) == limits.BUILD_LOG_PAGE:
            return shown | {"status": "building"}
        return (
            shown
            | {"status": status_of(found)}
            | ({"reason": _reason(found)} if status_of(found) == "error" else {})
        )

    return routes
