"""What every form of build is made of: bases, and steps that add a layer or come from the cache."""

import posixpath
from dataclasses import replace
from urllib.parse import unquote, urlsplit

from sqlalchemy import Connection

from spacebox.control import templates
from spacebox.control.builds.images import Images
from spacebox.control.builds.logs import Log
from spacebox.control.builds.runs import Runs
from spacebox.control.builds.workshop import Workshop, key_of
from spacebox.control.built_ins import BuiltIns
from spacebox.model import limits
from spacebox.model.builds import images, stages, steps
from spacebox.model.builds.requests import Build, Cached
from spacebox.model.builds.stages import Origin
from spacebox.model.builds.steps import Copy, MakeDirectory, Run, Setting
from spacebox.model.errors import SpaceError, excerpt, invalid, unmet
from spacebox.model.templates import Image, Input
from spacebox.wire import layers as wire

_NO_RELEASE = ("template_has_no_release", "template_release_not_found")


def _home(passwd: bytes | None, user: str) -> str:
    rows = (line.split(":") for line in (passwd or b"").decode(errors="replace").splitlines())
    return next((row[5] for row in rows if len(row) > 5 and user in (row[0], row[2])), "") or "/"


def _file_name(url: str) -> str:
    try:
        name = posixpath.basename(unquote(urlsplit(url).path))
    except ValueError as error:
        raise invalid(f"{excerpt(url)} is no URL: {error}") from None
    return "download" if name in ("", ".", "..") or "\0" in name else name


class Work:
    def __init__(
        self, shop: Workshop, build: Build, log: Log, found: Images, runs: Runs, built: BuiltIns
    ) -> None:
        self._shop = shop
        self._build = build
        self._log = log
        self._images = found
        self._runs = runs
        self._built_ins = built
        self.cached = build.request.cached
        self.origins: dict[Origin, Cached] = {stages.SCRATCH: Cached.of(())}
        self.inputs: list[Input] = []
        self._listed_bytes = 0

    def _template(self, db: Connection, name: str) -> Cached | None:
        try:
            if not templates.entry_of(db, self._shop.scope, name):
                return None
        except SpaceError:  # it is no name of a template
            return None
        image = templates.use(db, self._shop.scope, name).image
        self._shop.holder.pinned.update(image.layers)
        return Cached(image, image.digest)

    async def origin(self, origin: Origin) -> Cached:
        """A name is a template's, if there is one, and else an image's."""
        if isinstance(name := origin, str) and name not in self.origins:
            try:
                self.origins[name] = await self.template(name) or await self.image(name)
            except SpaceError as error:
                if (reason := error.details.get("reason")) not in _NO_RELEASE:
                    raise
                hint = f"for an image of that name, write library/{name} or name its registry"
                raise unmet(f"{error.message}; {hint}", reason) from None
        return self.origins[origin]

    async def template(self, name: str) -> Cached | None:
        await self._built_ins.require(self._shop.scope, name, self._log.say)
        return await self._shop.db.write(lambda db: self._template(db, name))

    async def image(self, name: str, sealed_login: str | None = None) -> Cached:
        anew = self._build.request.pull
        return await self._images.obtain(self._shop, images.parse(name), anew=anew, sealed_login=sealed_login)

    async def _recall(self, key: str) -> wire.Stack | None:
        cached = await self._shop.recall(key) if self.cached else None
        return cached.image.layers if cached else None

    async def _download(self, url: str, checksum: str | None) -> wire.Selection:
        """With no checksum it is fetched at every build, since it may have changed."""
        shop, key = self._shop, key_of("download", url, checksum)
        if not (stack := await self._recall(key) if checksum else None):
            grant = await self._runs.grant(self._build)
            try:
                call = wire.Download(shop.holder.name, url, _file_name(url), checksum, grant, shop.logged_as)
                stack = (await shop.make(call),)
            except SpaceError as error:
                if error.details.get("reason") != "refused":
                    raise
                denial = await self._runs.last_denial(shop)
                raise unmet(
                    f"cannot download {excerpt(url)}: {error.message}{denial}", "step_failed"
                ) from None
            if checksum:
                await shop.remember(key, Cached.of(stack))
        return wire.Selection(stack, ("*",), keeps_owners=False, unpacks=False)

    async def _selections(self, work: Copy, context: str | None) -> list[wire.Selection]:
        found = [await self._download(url, work.checksum) for url in work.urls]
        if work.patterns and work.origin is not None:
            stack = (await self.origin(work.origin)).image.layers
            found.append(wire.Selection(stack, work.patterns, keeps_owners=True, unpacks=False))
        elif work.patterns:
            stack = (context,) if context else ()
            found.append(wire.Selection(stack, work.patterns, keeps_owners=False, unpacks=work.unpacks))
        return found

    async def perform(self, text: str, work: steps.Work, image: Image, context: str | None) -> wire.Stack:
        """The layer that it adds, if any."""
        shop, onto = self._shop, image.layers
        selections = await self._selections(work, context) if isinstance(work, Copy) else []
        hashes = [await shop.ask(wire.Fingerprint(each), wire.Hashes) for each in selections]
        for number, each in enumerate(hashes):
            self._listed_bytes += sum(len(path) + len(digest) for path, digest in each.files.items())
            listed = each.files if self._listed_bytes <= limits.INPUT_BYTES else {}
            self.inputs.append(Input(excerpt(text) if number else text, each.whole, listed))
        self.inputs += [] if hashes else [Input(text)]
        anywhere = replace(work, origin=None) if isinstance(work, Copy) else work
        key = key_of(type(work).__name__, onto, anywhere, [each.whole for each in hashes], image.sudo)
        if (added := await self._recall(key)) is not None:
            self._log.say("cached")
            return added
        match work:
            case Run():
                added = (await self._runs.run(shop, self._build, image, work, self._log),)
            case MakeDirectory(path, user):
                added = await shop.copy(wire.Copy(shop.holder.name, onto, path, owner=user, own_group=True))
            case Copy():
                placing = tuple(selections), work.documents, work.owner, work.mode, work.own_group
                added = await shop.copy(wire.Copy(shop.holder.name, onto, work.target, *placing))
        await shop.remember(key, Cached.of(added))
        return added

    async def setting_of(self, image: Image) -> Setting:
        """A template with no directory of its own starts its commands in the user's home."""
        passwd = (
            None if image.workdir or not image.layers else await self._shop.read(image.layers, "etc/passwd")
        )
        return Setting(
            image.user, image.workdir or _home(passwd, image.user), image.env, image.shell or Setting.shell
        )
