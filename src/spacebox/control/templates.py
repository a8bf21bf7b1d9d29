"""Use cases on templates, and resolving a reference to a release."""

import re
from collections.abc import Callable, Sequence

from sqlalchemy import Connection

from spacebox.control import quotas
from spacebox.control.grants import Grants
from spacebox.host.settings import Settings
from spacebox.model import built_ins, limits, times
from spacebox.model.accounts import Caller
from spacebox.model.egress.policy import Policy
from spacebox.model.errors import excerpt, forbidden, invalid, not_found, unmet
from spacebox.model.pages import Page
from spacebox.model.quotas import Usage, whole_mib
from spacebox.model.shapes import Size
from spacebox.model.templates import (
    Defaults,
    Input,
    Layer,
    Release,
    Template,
    check_name,
    check_tag,
    parse_reference,
)
from spacebox.store import layers, snapshots, templates
from spacebox.store.database import Database
from spacebox.store.templates import SYSTEM, Entry
from spacebox.wire.worker import SystemTemplate


def _get(db: Connection, scope: str, name: str) -> Entry:
    check_name(name)
    if entry := templates.find(db, scope, name):
        return entry
    raise not_found(f"the template {excerpt(name)}")


def _meant(db: Connection, caller: Caller, name: str, system: bool) -> Entry:
    """With `system`, never the organization's own, which hides a system template of its name."""
    return _get(db, SYSTEM if system else caller.org_id, name)


def resolve(db: Connection, scope: str, text: str) -> Release:
    reference = parse_reference(text)
    entry = _get(db, scope, reference.name)
    if len(found := templates.matching(db, entry.id, reference.tag, reference.digest_prefix)) == 1:
        return found[0]
    if not templates.matching(db, entry.id, None, None):
        raise unmet(f"the template {entry.name} has no release", "template_has_no_release")
    problem = "more than one release" if found else "no release"
    raise unmet(f"{excerpt(text)} matches {problem} of that template", "template_release_not_found")


def use(db: Connection, scope: str, text: str) -> Release:
    """As `resolve`, for a transaction that writes. One that has no tag is kept the longer for it."""
    release = resolve(db, scope, text)
    if "@" in text and (entry := entry_of(db, scope, text)):
        templates.touch(db, entry.id, release.image.digest, times.now())
    return release


def entry_of(db: Connection, org_id: str, reference: str) -> Entry | None:
    """Of a sandbox's template, which it may lack."""
    return templates.find(db, org_id, parse_reference(reference).name) if reference else None


def defaults_of(entry: Entry | None, name: str, largest: Size) -> Defaults:
    """A built-in template has some before it is there."""
    if entry and (entry.defaults or entry.scope != SYSTEM):
        return entry.defaults or Defaults()
    return Defaults(built_ins.resources_of(name).within(largest))


def unbuilt(db: Connection, scope: str, reference: str) -> str | None:
    """Its name, if it is a built-in template that has yet to be made."""
    name = re.split(r"[:@]", reference)[0]
    return name if name in built_ins.ON_DEMAND and not templates.find(db, scope, name) else None


def is_news(db: Connection, template: SystemTemplate) -> bool:
    entry = templates.find(db, SYSTEM, template.name)
    latest = templates.matching(db, entry.id, "latest", None) if entry else []
    return all(each.built_at < template.release.built_at for each in latest)


def note_layers(db: Connection, template: SystemTemplate) -> None:
    sizes = template.layer_bytes or [template.release.size_bytes]
    for digest, size in zip(template.release.image.layers, sizes, strict=True):
        layers.note(db, Layer(digest, size), times.now())


def publish_built_in(db: Connection, offered: Sequence[SystemTemplate], largest: Size) -> None:
    for each in offered:
        image, now = each.release.image, times.now()
        note_layers(db, each)
        for name in (name for name in built_ins.NAMES if built_ins.ON_DEMAND.get(name, name) == each.name):
            entry = templates.obtain(db, SYSTEM, name, now)
            templates.add_release(db, entry.id, each.release, (), now)
            if templates.put_tag(db, entry.id, "latest", image.digest, now):
                defaults = defaults_of(entry, name, largest)
                templates.update(db, entry.id, now, description=each.description, defaults=defaults)


def put_tags(db: Connection, entry: Entry, names: Sequence[str], release: Release) -> None:
    """A release counts against the quota for as long as it has a tag."""
    before, digest = templates.tags_of(db, entry.id), release.image.digest
    if len({*before, *names}) > limits.TAGS:
        raise unmet(f"a template has at most {limits.TAGS} tags")
    for name in names:
        templates.put_tag(db, entry.id, name, None, times.now())
    if entry.scope != SYSTEM and digest not in templates.tags_of(db, entry.id).values():
        quotas.require(db, entry.scope, Usage(template_mib=whole_mib(release.size_bytes)))
    for name in names:
        templates.put_tag(db, entry.id, name, digest, times.now())


def check_policy(policy: Policy | None) -> None:
    if policy and policy.credential_rules:
        raise invalid("a template's policy cannot have credential rules", "network_credential_rules")


def refuse_built_in(scope: str, name: str) -> None:
    if scope == SYSTEM and name in built_ins.NAMES:
        raise unmet(f"the releases and tags of {name} come from set-up; build on it under another name")


def _version(name: str, version: str) -> str:
    return f"{name}{'@' if ':' in version else ':'}{version}"


class Templates:
    def __init__(self, settings: Settings, db: Database, grants: Grants, collect: Callable[[], None]) -> None:
        self._settings = settings
        self._db = db
        self._grants = grants
        self._collect = collect

    async def entry(self, caller: Caller, name: str) -> Entry:
        return await self._db.read(lambda db: _get(db, caller.org_id, name))

    async def policy_of(self, org_id: str, reference: str) -> Policy | None:
        """A snapshot's id stands for the template that it came from."""

        def read(db: Connection) -> Entry | None:
            snapshot = snapshots.get(db, reference)
            own = snapshot if snapshot and snapshot.org_id == org_id else None
            return entry_of(db, org_id, own.origin.spec.template if own else reference)

        return entry.network_policy if (entry := await self._db.read(read)) else None

    async def is_system(self, caller: Caller, name: str) -> bool | None:
        """None if there is no such template, and none is made on demand."""
        check_name(name)
        entry = await self._db.read(lambda db: templates.find(db, caller.org_id, name))
        return entry.scope == SYSTEM if entry else name in built_ins.ON_DEMAND or None

    async def get(self, caller: Caller, name: str, *, system: bool = False) -> Template:
        return await self._db.read(lambda db: templates.whole(db, _meant(db, caller, name, system)))

    async def page(self, caller: Caller, after: str, limit: int) -> Page[Template]:
        return Page.cut(
            await self._db.read(lambda db: templates.page(db, caller.org_id, after, limit + 1)), limit
        )

    async def release(self, caller: Caller, name: str, version: str) -> tuple[Release, tuple[Input, ...]]:
        """`version` is a tag or a digest."""

        def read(db: Connection) -> tuple[Release, tuple[Input, ...]]:
            entry, found = _get(db, caller.org_id, name), resolve(db, caller.org_id, _version(name, version))
            return found, templates.inputs(db, entry.id, found.image.digest)

        return await self._db.read(read)

    async def _change(
        self, caller: Caller, name: str, change: Callable[[Connection, Entry], object], system: bool = False
    ) -> None:
        def record(db: Connection) -> None:
            if (entry := _meant(db, caller, name, system)).scope == SYSTEM and not caller.operator:
                raise forbidden("only the operator can change a system template")
            change(db, entry)

        await self._db.write(record)

    async def _set(self, caller: Caller, name: str, policy: Policy | None, **settings: object) -> None:
        def change(db: Connection, entry: Entry) -> None:
            self._grants.check(db, caller.org_id, policy or Policy())
            templates.update(db, entry.id, times.now(), **settings)

        await self._change(caller, name, change)

    async def set_policy(self, caller: Caller, name: str, policy: Policy | None) -> None:
        """For the sandboxes that are created, or reset to it, from now on."""
        check_policy(policy)
        await self._set(caller, name, policy, network_policy=policy)

    async def set_restore_hook(self, caller: Caller, name: str, argv: tuple[str, ...] | None) -> None:
        """For the sandboxes that are created from now on."""
        if argv is not None:
            limits.check_argv(argv)
        await self._set(caller, name, None, restore_hook=argv)

    async def set_defaults(self, caller: Caller, name: str, defaults: Defaults) -> None:
        defaults.resources.check(self._settings.largest_size)
        await self._set(caller, name, None, defaults=defaults)
        self._collect()

    async def tag(
        self, caller: Caller, name: str, tag: str, version: str | None, *, system: bool = False
    ) -> None:
        """With no `version`, the tag is removed."""
        check_tag(tag)

        def change(db: Connection, entry: Entry) -> None:
            refuse_built_in(entry.scope, name)
            if version is not None:
                put_tags(db, entry, [tag], resolve(db, entry.scope, _version(name, version)))
            elif not templates.put_tag(db, entry.id, tag, None, times.now()):
                raise not_found(f"the tag {tag}")

        await self._change(caller, name, change, system)
        self._collect()

    async def delete(self, caller: Caller, name: str, *, system: bool = False) -> None:
        """Its sandboxes and snapshots keep their release."""

        def change(db: Connection, entry: Entry) -> None:
            refuse_built_in(entry.scope, name)
            templates.remove(db, entry.id)

        await self._change(caller, name, change, system)
        self._collect()
