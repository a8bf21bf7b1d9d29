"""Routes of templates."""

from collections import defaultdict
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field

from spacebox.api.gate import caller_of
from spacebox.api.native.sandbox_requests import AutoLifecycle
from spacebox.api.native.template_settings import App, Defaults
from spacebox.api.requests import WITH_BODY, Body, Items, Limit, Paging, Route, errors
from spacebox.control.service import Control
from spacebox.model import templates
from spacebox.model.egress.documents import read_policy, show_policy
from spacebox.model.egress.policy import Policy
from spacebox.model.shapes import RuntimeName
from spacebox.wire.pools import BaseReport

System = Annotated[bool, Query(description="The system template, even if the organization has its namesake.")]


class Variant(BaseModel):
    reference: str
    content_hash: str
    runtime: str
    arch: str
    built_at: datetime
    artifact_size_bytes: int
    has_base_snapshot: bool
    base_snapshot_size_bytes: int | None
    snapshots: list[dict[str, int | str]]
    resources: dict[str, int | None] | None = None
    tags: list[str]
    packages: dict[str, str]


class Template(BaseModel):
    name: str
    description: str
    system: bool
    auto_lifecycle: dict[str, Any] | None
    variants: list[Variant]
    created_at: datetime
    updated_at: datetime


class TemplatePage(BaseModel):
    data: list[Template]
    next_cursor: str | None


class Release(BaseModel):
    reference: str
    layers: list[str]
    size_bytes: int
    built_at: datetime
    user: str
    working_directory: str | None
    env: dict[str, str]
    apps: list[App]
    inputs: list[templates.Input]


class Tag(Body):
    release: str = Field(description="A tag or a digest of the same template.")


class RestoreHook(Body):
    command: Items[str] | None


def _of_bases(bases: list[BaseReport]) -> dict[str, Any]:
    return {
        "has_base_snapshot": bool(bases),
        "base_snapshot_size_bytes": sum(each.size_bytes for each in bases) or None,
        "snapshots": [
            {
                "vcpu": each.shape.size.vcpu,
                "memory_mib": each.shape.size.memory_mib,
                "snapshot_hash": each.checksum,
            }
            for each in bases
        ],
    }


def _show(
    template: templates.Template, runtimes: tuple[RuntimeName, ...], bases: list[BaseReport]
) -> Template:
    warm = defaultdict(list)
    for each in bases:
        warm[each.digest, each.shape.runtime].append(each)
    resources = vars(template.defaults.resources)
    variants = [
        Variant(
            reference=f"{template.name}@{release.image.digest}",
            content_hash=release.image.digest,
            runtime=runtime,
            arch=release.arch,
            built_at=release.built_at,
            artifact_size_bytes=release.size_bytes,
            tags=sorted(tag for tag, digest in template.tags.items() if digest == release.image.digest),
            packages=release.packages,
            resources=resources if any(resources.values()) else None,
            **_of_bases(warm[release.image.digest, runtime]),
        )
        for release in template.releases
        for runtime in runtimes
    ]
    return Template(
        name=template.name,
        description=template.description,
        system=template.system,
        auto_lifecycle=AutoLifecycle.of(*idle) if (idle := template.defaults.idle) else None,
        variants=variants,
        created_at=template.created_at,
        updated_at=template.updated_at,
    )


def router(control: Control) -> APIRouter:
    routes = APIRouter(prefix="/v1/templates", route_class=Route)

    @routes.get("", operation_id="listTemplates", responses=errors())
    async def list_templates(request: Request, limit: Limit = 0, cursor: str | None = None) -> TemplatePage:
        """List templates by name."""
        paging = Paging(control.cursors, "templates", cursor, limit)
        page = await control.templates.page(caller_of(request), paging.after, paging.limit)
        following = paging.next_cursor(page, lambda last: last.name)
        bases = await control.pools.bases(caller_of(request))
        return TemplatePage(
            data=[_show(each, control.runtimes, bases) for each in page.items], next_cursor=following
        )

    @routes.get("/{name}", operation_id="getTemplate", responses=errors(404))
    async def get_template(request: Request, name: str, system: System = False) -> Template:
        """Read a template: its releases, with their digests and package versions."""
        found = await control.templates.get(caller := caller_of(request), name, system=system)
        return _show(found, control.runtimes, await control.pools.bases(caller))

    @routes.delete("/{name}", operation_id="deleteTemplate", status_code=204, responses=errors(403, 404, 412))
    async def delete_template(request: Request, name: str, system: System = False) -> None:
        """Delete a template. Its sandboxes and snapshots keep their release."""
        await control.templates.delete(caller_of(request), name, system=system)

    @routes.get("/{name}/releases/{release}", operation_id="getRelease", responses=errors(404, 412))
    async def get_release(request: Request, name: str, release: str) -> Release:
        """Read a release, by a tag or its digest, with all that went into it."""
        found, inputs = await control.templates.release(caller_of(request), name, release)
        image = found.image
        return Release(
            reference=f"{name}@{image.digest}",
            layers=list(image.layers),
            size_bytes=found.size_bytes,
            built_at=found.built_at,
            user=image.user,
            working_directory=image.workdir,
            env=image.env,
            apps=list(map(App.of, image.apps)),
            inputs=list(inputs),
        )

    @routes.put("/{name}/tags/{tag}", operation_id="setTag", responses=errors(403, 404, 412, 429, *WITH_BODY))
    async def set_tag(request: Request, name: str, tag: str, body: Tag, system: System = False) -> Template:
        """Put a tag on a release. Sandboxes that are there stay on theirs."""
        await control.templates.tag(caller_of(request), name, tag, body.release, system=system)
        return await get_template(request, name, system)

    @routes.delete(
        "/{name}/tags/{tag}", operation_id="deleteTag", status_code=204, responses=errors(403, 404, 412)
    )
    async def delete_tag(request: Request, name: str, tag: str, system: System = False) -> None:
        """Remove a tag. A release with none is collected in time, unless something uses it."""
        await control.templates.tag(caller_of(request), name, tag, None, system=system)

    @routes.put(
        "/{name}/defaults", operation_id="setTemplateDefaults", responses=errors(403, 404, *WITH_BODY)
    )
    async def set_template_defaults(request: Request, name: str, body: Defaults) -> Template:
        """Replace the resources and the idle policy of a create that leaves them out."""
        await control.templates.set_defaults(caller_of(request), name, body.defaults())
        return await get_template(request, name)

    @routes.get("/{name}/network-policy", operation_id="getTemplateNetworkPolicy", responses=errors(404))
    async def get_template_network_policy(request: Request, name: str) -> dict[str, Any]:
        """Read the policy of a sandbox that is created with none."""
        return show_policy(
            (await control.templates.entry(caller_of(request), name)).network_policy or Policy()
        )

    @routes.put(
        "/{name}/network-policy",
        operation_id="setTemplateNetworkPolicy",
        responses=errors(403, 404, *WITH_BODY),
    )
    async def set_template_network_policy(
        request: Request, name: str, body: dict[str, Any]
    ) -> dict[str, Any]:
        """Set it. Sandboxes that are there keep theirs."""
        await control.templates.set_policy(caller_of(request), name, policy := read_policy(body))
        return show_policy(policy)

    @routes.delete(
        "/{name}/network-policy",
        operation_id="deleteTemplateNetworkPolicy",
        status_code=204,
        responses=errors(403, 404),
    )
    async def delete_template_network_policy(request: Request, name: str) -> None:
        """Put it back to denying all."""
        await control.templates.set_policy(caller_of(request), name, None)

    @routes.get("/{name}/restore-hook", operation_id="getTemplateRestoreHook", responses=errors(404))
    async def get_template_restore_hook(request: Request, name: str) -> RestoreHook:
        """Read the command that runs in its sandboxes after each restore."""
        argv = (await control.templates.entry(caller_of(request), name)).restore_hook
        return RestoreHook(command=list(argv) if argv else None)

    @routes.put(
        "/{name}/restore-hook", operation_id="setTemplateRestoreHook", responses=errors(403, 404, *WITH_BODY)
    )
    async def set_template_restore_hook(request: Request, name: str, body: RestoreHook) -> RestoreHook:
        """Set it, or with null remove it. Sandboxes that are there keep theirs."""
        argv = None if body.command is None else tuple(body.command)
        await control.templates.set_restore_hook(caller_of(request), name, argv)
        return body

    return routes
