"""From what E2B takes for a template, which may be a snapshot, to what a create takes."""

import re

from spacebox.api.e2b import names
from spacebox.control.service import Control
from spacebox.model import built_ins, ids
from spacebox.model.accounts import Caller
from spacebox.model.errors import excerpt, not_found

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


async def template_name(control: Control, caller: Caller, text: str) -> str | None:
    """E2B keeps names in lower case."""
    for name in dict.fromkeys((text, text.lower())):
        if name in built_ins.NAMES or await control.templates.is_system(caller, name) is not None:
            return name
    return None


async def version(control: Control, caller: Caller, name: str, tag: str | None) -> str:
    """A tag of ours, or the digest that a build has made."""
    if tag is None or tag == names.DEFAULT_TAG:
        return "latest"
    unbuilt = name in built_ins.ON_DEMAND and await control.templates.is_system(caller, name)
    tags = {"latest": ""} if unbuilt and tag == "latest" else (await control.templates.get(caller, name)).tags
    for candidate in (names.swapped(tag.lower()), tag):
        if candidate in tags:
            return candidate
    if _UUID.fullmatch(tag):
        build = await control.builds.get(caller, names.build_id(tag))
        if build.name == name and build.digest:
            return build.digest
    raise not_found(f"the tag {excerpt(tag)} of the template {name}")


async def release(control: Control, caller: Caller, text: str) -> str | None:
    written, tag = names.split(text)
    if (name := await template_name(control, caller, written)) is None:
        return None
    found = await version(control, caller, name, tag)
    return f"{name}{'@' if ':' in found else ':'}{found}"


async def resolve(control: Control, caller: Caller, text: str) -> str:
    name, _ = names.split(text)
    if name.startswith(ids.Prefix.SNAPSHOT):
        return name
    if found := await release(control, caller, text):
        return found
    if named := (await control.snapshots.kept(caller.org_id, None, name.lower(), "", 1)).items:
        return named[0].id
    raise not_found(f"the template {excerpt(text)}")
