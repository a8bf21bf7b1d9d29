"""Routes of templates."""

from datetime import datetime
from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel

from spacebox.api.gate import caller_of
from spacebox.api.requests import WITH_BODY, Body, Items, Limit, Paging, Route, errors
from spacebox.control.service import Control
from spacebox.model import templates
from spacebox.model.egress.documents import read_policy, show_policy
from spacebox.model.shapes import RuntimeName


class Variant(BaseModel):
    reference: str
    content_hash: str
    runtime: str
    arch: str
    built_at: datetime
    artifact_size_bytes: int
    has_base_snapshot: bool = False
    base_snapshot_size_bytes: int | None = None
    snapshots: list[dict[str, int | str]] = []
    resources: dict[str, int | None] | None = None
    tags: list[str]
    packages: dict[str, str]


class Template(BaseModel):
    name: str
    description: str
    variants: list[Variant]
    created_at: datetime
    updated_at: datetime


class TemplatePage(BaseModel):
    data: list[Template]
    next_cursor: str | None


class RestoreHook(Body):
    command: Items[str] | None


def _show(template: templates.Template, runtimes: tuple[RuntimeName, ...]) -> Template:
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
        )
        for release in template.releases
        for runtime in runtimes
    ]
    return Template(
        name=template.name,
        description=template.description,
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
        return TemplatePage(
            data=[_show(each, control.runtimes) for each in page.items], next_cursor=following
        )

    @routes.get("/{name}", operation_id="getTemplate", responses=errors(404))
    async def get_template(request: Request, name: str) -> Template:
        """Read a template: its releases, with their digests and package versions."""
        return _show(await control.templates.get(caller_of(request), name), control.runtimes)

    @routes.get("/{name}/network-policy", operation_id="getTemplateNetworkPolicy", responses=errors(404))
    async def get_template_network_policy(request: Request, name: str) -> dict[str, Any]:
        """Read the policy of a sandbox that is created with none."""
        return show_policy(await control.templates.policy(caller_of(request), name))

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
        argv = await control.templates.restore_hook(caller_of(request), name)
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
