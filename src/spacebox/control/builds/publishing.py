"""Makes a build's image a release of its template."""

import re
from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy import Connection

from spacebox.control import templates as template_cases
from spacebox.control.builds.workshop import Workshop
from spacebox.model import ids, limits, times
from spacebox.model.builds.requests import Build, BuildState, Request
from spacebox.model.errors import Code, SpaceError, invalid, unmet
from spacebox.model.templates import Image, Input, Release
from spacebox.store import builds, layers, templates
from spacebox.store.templates import SYSTEM

_MOST_PACKAGES = 5000


def scope_of(org_id: str, request: Request) -> str:
    return SYSTEM if request.system else org_id


def check_name_is_free(db: Connection, scope: str, name: str) -> None:
    template_cases.refuse_built_in(scope, name)
    if name.startswith(ids.Prefix.SNAPSHOT):
        raise invalid(f"a template's name cannot start with {ids.Prefix.SNAPSHOT}, as ids do", "template")
    if (entry := templates.find(db, scope, name)) and entry.scope != scope:
        raise SpaceError(Code.CONFLICT, f"{name} is a system template; build on it under another name")
    if entry is None and templates.count(db, scope) >= limits.TEMPLATES_PER_ORGANIZATION:
        raise unmet(f"an organization has at most {limits.TEMPLATES_PER_ORGANIZATION} templates")


async def packages_of(shop: Workshop, image: Image) -> dict[str, str]:
    """As far as dpkg's list can be read."""
    listing = b""
    with suppress(SpaceError):
        listing = await shop.read(image.layers, "var/lib/dpkg/status") or b""
    found = {}
    for block in listing.decode("ascii", "ignore").split("\n\n", _MOST_PACKAGES)[:_MOST_PACKAGES]:
        fields = dict(re.findall(r"(?m)^(Package|Version): ([!-~]{1,128})$", block))
        if len(fields) == 2:
            found[fields["Package"]] = fields["Version"]
    return found


def publish(
    db: Connection, build: Build, image: Image, packages: dict[str, str], inputs: Sequence[Input]
) -> None:
    request, now = build.request, times.now()
    if not builds.update(db, build.id, state=BuildState.SUCCEEDED, digest=image.digest, completed_at=now):
        return
    check_name_is_free(db, scope := scope_of(build.org_id, request), request.name)
    entry, declared = templates.obtain(db, scope, request.name, now), request.declarations
    release = Release(image, "x86_64", layers.size_of(db, image.layers), now, packages)
    templates.add_release(db, entry.id, release, inputs, now)
    template_cases.put_tags(db, entry, request.tags, release)
    settings = {
        "description": declared.description,
        "defaults": declared.defaults,
        "network_policy": declared.policy,
        "restore_hook": declared.restore_hook,
    }
    templates.update(
        db, entry.id, now, **{name: value for name, value in settings.items() if value is not None}
    )
