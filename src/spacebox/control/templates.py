"""Reading templates, and resolving a reference to a release."""

from sqlalchemy import Connection

from spacebox.model.accounts import Caller
from spacebox.model.errors import excerpt, not_found, unmet
from spacebox.model.pages import Page
from spacebox.model.templates import Release, Template, check_name, parse_reference
from spacebox.store import templates
from spacebox.store.database import Database


def _get(db: Connection, org_id: str, name: str) -> Template:
    if template := templates.get(db, org_id, name):
        return template
    raise not_found(f"the template {excerpt(name)}")


def resolve(db: Connection, org_id: str, text: str) -> Release:
    reference = parse_reference(text)
    template = _get(db, org_id, reference.name)
    if not template.releases:
        raise unmet(f"the template {template.name} has no release", "template_has_no_release")
    prefix = reference.digest_prefix or template.tags.get(reference.tag or "")
    found = [release for release in template.releases if prefix and release.image.digest.startswith(prefix)]
    if len(found) != 1:
        problem = "more than one release" if found else "no release"
        raise unmet(f"{excerpt(text)} matches {problem} of that template", "template_release_not_found")
    return found[0]


class Templates:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def get(self, caller: Caller, name: str) -> Template:
        check_name(name)
        return await self._db.read(lambda db: _get(db, caller.org_id, name))

    async def page(self, caller: Caller, after: str, limit: int) -> Page[Template]:
        return Page.cut(
            await self._db.read(lambda db: templates.page(db, caller.org_id, after, limit + 1)), limit
        )
