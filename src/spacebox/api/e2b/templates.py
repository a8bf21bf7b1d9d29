"""Routes of templates and their tags. A template's id is its name."""

import uuid
from collections.abc import Sequence

from fastapi import APIRouter, Request
from starlette.responses import JSONResponse, Response

from spacebox.api.e2b import names, references, snapshots
from spacebox.api.e2b.builds import status_of
from spacebox.api.e2b.requests import Json, Limit, NextToken, done, listing, refuse_query
from spacebox.api.gate import caller_of
from spacebox.api.requests import Closed, Items, Paging, Route
from spacebox.control.service import Control
from spacebox.model import built_ins, ids, limits
from spacebox.model.accounts import Caller
from spacebox.model.builds.requests import Build
from spacebox.model.errors import excerpt, invalid, not_found
from spacebox.model.shapes import Resources
from spacebox.model.templates import Template
from spacebox.model.times import timestamp


class Assign(Closed):
    target: str
    tags: Items[str]


class Remove(Closed):
    name: str
    tags: Items[str]


class _View:
    def __init__(self, control: Control, template: Template, builds: Sequence[Build]) -> None:
        self.template = template
        self._builds = builds
        self._default_size = control.settings.default_size

    @classmethod
    async def of(cls, control: Control, caller: Caller, template: Template) -> "_View":
        return cls(
            control, template, (await control.builds.page(caller, template.name, "", limits.TAGS)).items
        )

    def build_id(self, digest: str) -> str:
        """A release outlives the record of its build, and set-up's never had one."""
        made = next((each.id for each in self._builds if each.digest == digest), None)
        return made.removeprefix(ids.Prefix.BUILD) if made else str(uuid.UUID(digest[-32:]))

    def _size(self, resources: Resources) -> Json:
        size = resources.resolve(self._default_size)
        shown = {"cpuCount": size.vcpu, "memoryMB": size.memory_mib, "diskSizeMB": size.disk_mib}
        return {**shown, "envdVersion": names.ENVD_VERSION}

    def build(self, build: Build) -> Json:
        build_id, defaults = build.id.removeprefix(ids.Prefix.BUILD), build.request.declarations.defaults
        tags = [
            names.swapped(tag)
            for tag, digest in self.template.tags.items()
            if self.build_id(digest) == build_id
        ]
        return {
            "buildID": build_id,
            "status": status_of(build),
            "createdAt": timestamp(build.created_at),
            "updatedAt": timestamp(build.completed_at or build.created_at),
            **({"finishedAt": timestamp(build.completed_at)} if build.completed_at else {}),
            **self._size((defaults or self.template.defaults).resources),
            "tags": tags,
        }

    def tags(self) -> list[Json]:
        built = {each.image.digest: each.built_at for each in self.template.releases}
        return [
            {
                "tag": names.swapped(tag),
                "buildID": self.build_id(digest),
                "createdAt": timestamp(built[digest]),
            }
            for tag, digest in sorted(self.template.tags.items())
        ]

    def whole(self) -> Json:
        """The starts of a template are not counted."""
        template, usual = self.template, self.template.tags.get("latest")
        moments = {"createdAt": timestamp(template.created_at), "updatedAt": timestamp(template.updated_at)}
        build = {
            "buildID": self.build_id(usual or "0" * 32),
            **moments,
            **self._size(template.defaults.resources),
        }
        return {
            **build,
            **({"defaultBuild": build | {"status": "ready"}} if usual else {}),
            "templateID": template.name,
            "names": [template.name],
            "aliases": [template.name],
            "description": template.description,
            "public": template.system,
            "isDefault": template.system and template.name in built_ins.NAMES,
            "createdBy": None,
            "lastSpawnedAt": None,
            "spawnCount": 0,
            "buildCount": len(self._builds),
            "buildStatus": "ready" if usual or not self._builds else status_of(self._builds[0]),
        }


def _tags(given: list[str], name: str) -> list[str]:
    limits.check_range(len(given), 1, limits.TAGS, "the number of tags")
    return [names.new_tag(each.removeprefix(f"{name}:")) for each in given]


def router(control: Control) -> APIRouter:
    routes = APIRouter(route_class=Route)

    async def known(request: Request, text: str) -> str:
        if name := await references.template_name(control, caller_of(request), names.split(text)[0]):
            return name
        raise not_found(f"the template {excerpt(text)}")

    async def view(request: Request, text: str) -> _View:
        caller = caller_of(request)
        return await _View.of(
            control, caller, await control.templates.get(caller, await known(request, text))
        )

    @routes.get("/templates/aliases/{text:path}")
    async def exists(request: Request, text: str) -> Json:
        caller, name = caller_of(request), await known(request, text)
        await references.version(control, caller, name, names.split(text)[1])
        return {"templateID": name, "public": bool(await control.templates.is_system(caller, name))}

    @routes.post("/templates/tags")
    async def assign_tags(request: Request, body: Assign) -> Response:
        caller, name = caller_of(request), await known(request, body.target)
        version = await references.version(control, caller, name, names.split(body.target)[1])
        digest, tags = (
            (await control.templates.release(caller, name, version))[0].image.digest,
            _tags(body.tags, name),
        )
        for tag in tags:
            await control.templates.tag(caller, name, tag, digest)
        build_id = (await view(request, name)).build_id(digest)
        return JSONResponse({"tags": list(map(names.swapped, tags)), "buildID": build_id}, 201)

    @routes.delete("/templates/tags")
    async def remove_tags(request: Request, body: Remove) -> Response:
        template = (await view(request, body.name)).template
        if "latest" in (tags := _tags(body.tags, template.name)):
            raise invalid(f"the tag {names.DEFAULT_TAG} cannot be removed", "tags")
        for tag in template.tags.keys() & tags:
            await control.templates.tag(caller_of(request), template.name, tag, None)
        return done()

    @routes.get("/templates")
    @routes.get("/v2/templates")
    async def list_templates(request: Request, limit: Limit = 100, token: NextToken = None) -> Response:
        refuse_query(request, "limit", "nextToken")
        caller, paging = caller_of(request), Paging(control.cursors, "e2b templates", token, limit)
        page = await control.templates.page(caller, paging.after, paging.limit)
        shown = [(await _View.of(control, caller, each)).whole() for each in page.items]
        return listing(shown, paging, page, lambda last: last.name)

    @routes.get("/templates/{text:path}/tags")
    async def list_tags(request: Request, text: str) -> list[Json]:
        return (await view(request, text)).tags()

    @routes.get("/templates/{text:path}/builds")
    async def list_builds(
        request: Request,
        text: str,
        statuses: str = "",
        tags: str = "",
        limit: Limit = 100,
        token: NextToken = None,
    ) -> Response:
        its, paging = await view(request, text), Paging(control.cursors, "e2b builds", token, limit)
        page = await control.builds.page(caller_of(request), its.template.name, paging.after, paging.limit)
        shown = [
            each
            for each in map(its.build, page.items)
            if each["status"] in (statuses or each["status"]).split(",")
            and (not tags or set(tags.split(",")) & set(each["tags"]))
        ]
        return listing(shown, paging, page, lambda last: last.id)

    @routes.get("/v2/templates/{text:path}")
    async def inspect(request: Request, text: str) -> Json:
        return (await view(request, text)).whole()

    @routes.delete("/templates/{text:path}")
    async def delete(request: Request, text: str) -> Response:
        caller, (name, tag) = caller_of(request), names.split(text)
        is_template = await references.template_name(control, caller, name) is not None
        if is_template and tag not in (None, names.DEFAULT_TAG):
            raise invalid("a template is deleted whole; remove a tag with DELETE /templates/tags")
        if is_template or not await snapshots.delete(control, caller.org_id, name):
            await control.templates.delete(caller, await known(request, text))
        return done()

    return routes
