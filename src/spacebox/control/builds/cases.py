"""Use cases on builds and uploads."""

import asyncio
import socket
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress
from dataclasses import replace

from sqlalchemy import Connection

from spacebox.control import changes, templates
from spacebox.control.builds import publishing
from spacebox.control.builds.builder import Builder
from spacebox.control.builds.images import Images
from spacebox.control.builds.workshop import Workshops, key_of
from spacebox.control.grants import Grants
from spacebox.control.sandboxes import owned
from spacebox.control.turnstile import Turnstile
from spacebox.host.settings import Settings
from spacebox.model import ids, limits, times
from spacebox.model.accounts import Caller
from spacebox.model.builds import images
from spacebox.model.builds.recipes import Step
from spacebox.model.builds.requests import Build, BuildState, LogEntry, Request, Source
from spacebox.model.errors import Code, SpaceError, excerpt, forbidden, invalid, not_found
from spacebox.model.pages import Page
from spacebox.model.templates import check_name
from spacebox.store import builds, egress_logs, idempotency, sandboxes
from spacebox.store.database import Database
from spacebox.wire.layers import Receive
from spacebox.wire.racing import first_of

_QUIET_SECONDS = 15
_NAMED = "named "


def _owned(db: Connection, caller: Caller, build_id: str) -> Build:
    build = builds.get(db, build_id)
    if build is None or build.org_id != caller.org_id or (build.system and not caller.operator):
        raise not_found("the build")
    return build


def _layer_of(db: Connection, org_id: str, upload_id: str | None) -> str | None:
    if upload_id is None:
        return None
    if layer := builds.take_upload(db, org_id, ids.parse(ids.Prefix.UPLOAD, upload_id), times.now()):
        return layer
    raise SpaceError(Code.NOT_FOUND, "the upload was not found; one serves a single build, within an hour")


def _named(org_id: str, name: str) -> str:
    limits.check_label(name, limits.NAME_BYTES, "the upload's name")
    return _NAMED + key_of(org_id, name)


def _named_layer(db: Connection, org_id: str, name: str) -> str | None:
    now = times.now()
    return builds.renew_upload(db, org_id, _named(org_id, name), now, now + limits.UPLOAD_LIFETIME)


def _with_layers(db: Connection, org_id: str, source: Source) -> Source:
    def resolved(step: Step) -> Step:
        if step.files and not (layer := _named_layer(db, org_id, step.files)):
            raise invalid(f"the files of the step {excerpt(str(step))} have not been uploaded", "steps")
        return replace(step, files=layer) if step.files else step

    context, archive = (_layer_of(db, org_id, each) for each in (source.context, source.archive))
    recipe = source.recipe and replace(source.recipe, steps=tuple(map(resolved, source.recipe.steps)))
    return replace(source, context=context, archive=archive, recipe=recipe)


async def _pour(body: AsyncIterator[bytes], sink: socket.socket) -> None:
    """Ends only by an error: the worker has the last word."""
    async for chunk in body:
        with suppress(ConnectionError):
            await asyncio.get_running_loop().sock_sendall(sink, chunk)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
    await asyncio.Event().wait()


class Builds:
    def __init__(
        self,
        settings: Settings,
        db: Database,
        shops: Workshops,
        builder: Builder,
        found: Images,
        grants: Grants,
        feed: changes.Changes,
    ) -> None:
        self._settings = settings
        self._db = db
        self._shops = shops
        self._builder = builder
        self._images = found
        self._grants = grants
        self._changes = feed
        self._uploading = Turnstile(limits.BUILDS_AT_ONCE, "uploads at a time")

    async def has_upload(self, org_id: str, name: str) -> bool:
        """If so, it is kept for another hour."""
        return bool(await self._db.write(lambda db: _named_layer(db, org_id, name)))

    async def upload(self, org_id: str, body: AsyncIterator[bytes], name: str | None = None) -> str:
        """One with a name serves any number of builds, and replaces its namesake."""
        upload_id = ids.mint(ids.Prefix.UPLOAD) if name is None else _named(org_id, name)
        prefix, most = (_NAMED, limits.NAMED_UPLOADS) if name else (ids.Prefix.UPLOAD, limits.UPLOADS)
        if await self._db.read(lambda db: builds.count_uploads(db, org_id, prefix, times.now())) >= most:
            message = f"{most} uploads are waiting for a build; each is dropped after an hour"
            raise SpaceError(Code.RATE_LIMITED, message, retry_after=60)
        sink, source = socket.socketpair()
        with sink, source, self._uploading.take(org_id), self._shops.open(org_id, org_id, upload_id) as shop:
            sink.setblocking(False)

            async def receive() -> None:
                try:
                    layer = await shop.make(Receive(shop.holder.name), source)
                except SpaceError as error:
                    refused = error.details.get("reason") == "refused"
                    raise (
                        invalid(f"the upload cannot be unpacked: {error.message}") if refused else error
                    ) from None
                expiry = times.now() + limits.UPLOAD_LIFETIME
                await self._db.write(lambda db: builds.add_upload(db, upload_id, org_id, layer, expiry))

            await first_of(receive(), _pour(body, sink))
        return upload_id

    async def announce(self, caller: Caller, request: Request) -> str:
        """A draft, whose source is yet to come. Returns the id that its build will have."""
        check_name(request.name)
        request.check_settings(self._settings.largest_size)
        build_id, org_id = ids.mint(ids.Prefix.BUILD), caller.org_id

        def record(db: Connection) -> None:
            publishing.check_name_is_free(db, org_id, request.name)
            if builds.count_drafts(db, org_id, now := times.now()) >= limits.OPEN_BUILDS:
                message = f"{limits.OPEN_BUILDS} builds have been announced and not started"
                raise SpaceError(Code.RATE_LIMITED, message, retry_after=60)
            builds.add_draft(db, build_id, org_id, request, now + limits.UPLOAD_LIFETIME)

        await self._db.write(record)
        return build_id

    async def draft(self, caller: Caller, build_id: str) -> Request | None:
        return await self._db.read(lambda db: builds.draft(db, caller.org_id, build_id, times.now()))

    async def _check_form(self, caller: Caller, request: Request) -> None:
        source = request.source
        if request.system and not caller.operator:
            raise forbidden("only the operator can build a system template")
        await asyncio.to_thread(request.check, self._settings.largest_size)
        templates.check_policy(request.declarations.policy)
        if source.image is not None and source.archive is None:
            self._images.route(images.parse(source.image))
        if source.recipe and not source.recipe.on_template:
            self._images.route(images.parse(source.recipe.base))

    def _admit(self, db: Connection, org_id: str, request: Request) -> None:
        publishing.check_name_is_free(db, publishing.scope_of(org_id, request), request.name)
        for policy in filter(None, (request.policy, request.declarations.policy)):
            self._grants.check(db, org_id, policy)
        if builds.count_open(db, org_id) >= limits.OPEN_BUILDS:
            raise SpaceError(Code.RATE_LIMITED, f"{limits.OPEN_BUILDS} builds are open", retry_after=5)
        if request.source.sandbox_id:
            owned(sandboxes.get(db, request.source.sandbox_id), org_id)

    async def check(self, caller: Caller, request: Request) -> None:
        """Raises what `start` would, without a look at the uploads."""
        await self._check_form(caller, request)
        await self._db.read(lambda db: self._admit(db, caller.org_id, request))

    async def start(self, caller: Caller, key_text: str, request: Request, draft: str | None = None) -> Build:
        org_id, source = caller.org_id, request.source
        await self._check_form(caller, request)
        key = idempotency.Key.of(org_id, "build", key_text, request)

        def record(db: Connection) -> Build:
            if made := idempotency.replayed(db, key, now := times.now()):
                return _owned(db, caller, made)
            self._admit(db, org_id, request)
            accepted = replace(request, source=_with_layers(db, org_id, source))
            if draft:
                builds.remove_draft(db, draft)
            build = Build(
                draft or ids.mint(ids.Prefix.BUILD),
                org_id,
                request.name,
                request.system,
                accepted,
                BuildState.QUEUED,
                now,
            )
            builds.add(db, build)
            egress_logs.add(db, build.id, org_id)
            idempotency.remember(db, key, build.id, now)
            return build

        build = await self._db.write(record)
        self._builder.kick()
        return build

    async def get(self, caller: Caller, build_id: str) -> Build:
        return await self._db.read(lambda db: _owned(db, caller, build_id))

    async def page(self, caller: Caller, name: str | None, before: str, limit: int) -> Page[Build]:
        if name is not None:
            check_name(name)
        query = caller.org_id, caller.operator, name, before, limit + 1
        return Page.cut(await self._db.read(lambda db: builds.newest_first(db, *query)), limit)

    async def cancel(self, caller: Caller, build_id: str) -> Build:
        """One that has ended stays as it is."""

        def record(db: Connection) -> None:
            builds.update(
                db, _owned(db, caller, build_id).id, state=BuildState.CANCELED, completed_at=times.now()
            )
            egress_logs.close(db, build_id, times.now())

        await self._db.write(record)
        self._changes.announce(build_id)
        return await self.get(caller, build_id)

    async def cancel_all(self) -> None:
        """Before the host goes down."""

        def record(db: Connection) -> list[str]:
            found = [build.id for build in builds.all_open(db)]
            for build_id in found:
                builds.update(db, build_id, state=BuildState.CANCELED, completed_at=times.now())
            return found

        self._changes.announce(*await self._db.write(record))
        await self._builder.settled()

    async def _log(
        self, caller: Caller, build_id: str, after: int, count: int
    ) -> tuple[Build, list[LogEntry]]:
        return await self._db.read(
            lambda db: (_owned(db, caller, build_id), builds.log(db, build_id, after, count))
        )

    async def standing(self, caller: Caller, build_id: str, after: int) -> tuple[Build, list[LogEntry]]:
        """With the next part of its log."""
        return await self._log(caller, build_id, after, limits.BUILD_LOG_PAGE)

    async def log(self, caller: Caller, build_id: str, after: int, limit: int) -> Page[LogEntry]:
        return Page.cut((await self._log(caller, build_id, after, limit + 1))[1], limit)

    async def follow(
        self, caller: Caller, build_id: str, after: int
    ) -> AsyncGenerator[LogEntry | Build | None, None]:
        """The build comes last, once it has ended. None means that nothing has happened for a while."""
        with self._changes.of(build_id) as changed:
            while not self._changes.closing:
                build, entries = await self._log(caller, build_id, after, limits.BUILD_LOG_PAGE)
                for entry in entries:
                    after = entry.sequence
                    yield entry
                if len(entries) == limits.BUILD_LOG_PAGE:
                    continue
                if build.completed_at:
                    yield build
                    return
                if not await changes.wait(changed, _QUIET_SECONDS):
                    yield None
