"""Carries out a Dockerfile's stages."""

import asyncio
import posixpath
from dataclasses import replace
from urllib.parse import unquote, urlsplit

from sqlalchemy import Connection

from spacebox.control import templates
from spacebox.control.builds.images import Images
from spacebox.control.builds.logs import Log
from spacebox.control.builds.runs import Runs
from spacebox.control.builds.workshop import Workshop, key_of, stacked
from spacebox.model import limits
from spacebox.model.builds import images, stages, steps
from spacebox.model.builds.lines import at_line
from spacebox.model.builds.requests import Build, Cached
from spacebox.model.builds.stages import Origin, Stage
from spacebox.model.builds.steps import Copy, MakeDirectory, Run, Setting
from spacebox.model.errors import SpaceError, excerpt, invalid, unmet
from spacebox.model.templates import Image, Input
from spacebox.wire import layers as wire


def _home(passwd: bytes | None, user: str) -> str:
    rows = (line.split(":") for line in (passwd or b"").decode(errors="replace").splitlines())
    return next((row[5] for row in rows if len(row) > 5 and user in (row[0], row[2])), "") or "/"


def _file_name(url: str) -> str:
    try:
        name = posixpath.basename(unquote(urlsplit(url).path))
    except ValueError as error:
        raise invalid(f"{excerpt(url)} is no URL: {error}") from None
    return "download" if name in ("", ".", "..") or "\0" in name else name


class Stages:
    def __init__(self, shop: Workshop, build: Build, log: Log, found: Images, runs: Runs) -> None:
        self._shop = shop
        self._build = build
        self._log = log
        self._images = found
        self._runs = runs
        self._source = source = build.request.source
        self._dockerfile = stages.read(source.dockerfile or "", source.arguments)
        self._origins: dict[Origin, Cached] = {stages.SCRATCH: Cached.of(())}
        self._settings: dict[Origin, Setting] = {}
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

    async def _origin(self, origin: Origin) -> Cached:
        """A name is a template's, if there is one, and else an image's."""
        if isinstance(name := origin, str) and name not in self._origins:
            template = await self._shop.db.write(lambda db: self._template(db, name))
            anew = self._build.request.pull
            self._origins[name] = template or await self._images.obtain(
                self._shop, images.parse(name), anew=anew
            )
        return self._origins[origin]

    async def _recall(self, key: str) -> wire.Stack | None:
        cached = await self._shop.recall(key) if self._build.request.cached else None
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

    async def _selections(self, work: Copy) -> list[wire.Selection]:
        found = [await self._download(url, work.checksum) for url in work.urls]
        if work.patterns and work.origin is not None:
            stack = (await self._origin(work.origin)).image.layers
            found.append(wire.Selection(stack, work.patterns, keeps_owners=True, unpacks=False))
        elif work.patterns:
            stack = (self._source.context,) if self._source.context else ()
            found.append(wire.Selection(stack, work.patterns, keeps_owners=False, unpacks=work.unpacks))
        return found

    async def _perform(self, text: str, work: steps.Work, image: Image) -> wire.Stack:
        """The layer that it adds, if any."""
        shop, onto = self._shop, image.layers
        selections = await self._selections(work) if isinstance(work, Copy) else []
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
                placing = tuple(selections), work.documents, work.owner, work.mode
                added = await shop.copy(wire.Copy(shop.holder.name, onto, work.target, *placing))
        await shop.remember(key, Cached.of(added))
        return added

    async def _setting_of(self, image: Image) -> Setting:
        """A template with no directory of its own starts its commands in the user's home."""
        passwd = (
            None if image.workdir or not image.layers else await self._shop.read(image.layers, "etc/passwd")
        )
        return Setting(
            image.user, image.workdir or _home(passwd, image.user), image.env, image.shell or Setting.shell
        )

    async def _stage(self, stage: Stage) -> Image:
        self._log.begin_step(f"line {stage.opening.number}: {stage.opening}")
        with at_line(stage.opening.number):
            if (base := await self._origin(stage.base)).has_triggers:
                raise unmet("the image has ONBUILD instructions, which are not supported")
            image = base.image
            opening = self._settings.get(stage.base) or await self._setting_of(image)
        self.inputs.append(Input(str(stage.opening), base.digest))
        planned, setting = await asyncio.to_thread(steps.plan, self._dockerfile, stage, opening)
        for step in planned:
            self._log.begin_step(f"line {step.line.number}: {step.line}")
            if step.line.keyword in stages.DESCRIPTIVE:
                self._log.say("recorded; it does nothing in a sandbox")
            if step.work is None:
                self.inputs.append(Input(step.line.whole))
                continue
            with at_line(step.line.number):
                added = await self._perform(step.line.whole, step.work, image)
                image = replace(image, layers=stacked(image.layers, added))
        self._settings[stage.index] = setting
        return replace(
            image,
            user=setting.user,
            env=dict(setting.env),
            workdir=setting.workdir,
            shell=() if setting.shell == Setting.shell else setting.shell,
            sudo=image.sudo and setting.user == image.user,
        )

    async def build(self) -> Image:
        for stage in self._dockerfile.needed(self._source.target):
            self._origins[stage.index] = Cached(image := await self._stage(stage), image.digest)
        return image
