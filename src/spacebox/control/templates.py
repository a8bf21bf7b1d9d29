"""Reading templates, setting their network policy, and resolving a reference to a release."""

from sqlalchemy import Connection

from spacebox.control.grants import Grants
from spacebox.model import limits, times
from spacebox.model.accounts import Caller
from spacebox.model.egress.policy import Policy
from spacebox.model.errors import Code, SpaceError, excerpt, invalid, not_found, unmet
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
    def __init__(self, db: Database, grants: Grants) -> None:
        self._db = db
        self._grants = grants

    async def policy(self, caller: Caller, name: str) -> Policy:
        await self.get(caller, name)
        return await self._db.read(lambda db: templates.policy(db, caller.org_id, name)) or Policy()

    async def set_policy(self, caller: Caller, name: str, policy: Policy | None) -> None:
        """For the sandboxes that are created, or reset to it, from now on."""
        check_name(name)
        if policy and policy.credential_rules:
            raise invalid("a template's policy cannot have credential rules", "network_credential_rules")
        await self._change(caller, name, policy or Policy(), network_policy=policy)

    async def restore_hook(self, caller: Caller, name: str) -> tuple[str, ...] | None:
        await self.get(caller, name)
        return await self._db.read(lambda db: templates.restore_hook(db, caller.org_id, name))

    async def set_restore_hook(self, caller: Caller, name: str, argv: tuple[str, ...] | None) -> None:
        """For the sandboxes that are created from now on."""
        check_name(name)
        if argv is not None:
            limits.check_argv(argv)
        await self._change(caller, name, Policy(), restore_hook=argv)

    async def _change(self, caller: Caller, name: str, policy: Policy, **settings: object) -> None:
        def record(db: Connection) -> None:
            if (scope := templates.scope(db, caller.org_id, name)) is None:
                raise not_found(f"the template {excerpt(name)}")
            if scope == templates.SYSTEM and not caller.operator:
                raise SpaceError(Code.FORBIDDEN, "only the operator can change a system template")
            self._grants.check(db, caller.org_id, policy)
            templates.update(db, scope, name, times.now(), **settings)

        await self._db.write(record)

    async def get(self, caller: Caller, name: str) -> Template:
        check_name(name)
        return await self._db.read(lambda db: _get(db, caller.org_id, name))

    async def page(self, caller: Caller, after: str, limit: int) -> Page[Template]:
        return Page.cut(
            await self._db.read(lambda db: templates.page(db, caller.org_id, after, limit + 1)), limit
        )
