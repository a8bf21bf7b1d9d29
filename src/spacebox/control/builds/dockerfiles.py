"""Carries out a Dockerfile's stages."""

import asyncio
from dataclasses import replace

from spacebox.control.builds.logs import Log
from spacebox.control.builds.work import Work
from spacebox.control.builds.workshop import stacked
from spacebox.model.builds import stages, steps
from spacebox.model.builds.lines import at_line
from spacebox.model.builds.requests import Cached, Source
from spacebox.model.builds.stages import Dockerfile, Origin, Stage
from spacebox.model.builds.steps import Setting
from spacebox.model.errors import unmet
from spacebox.model.templates import Image, Input


class Stages:
    def __init__(self, work: Work, source: Source, log: Log) -> None:
        self._work = work
        self._source = source
        self._log = log
        self._settings: dict[Origin, Setting] = {}

    async def _stage(self, dockerfile: Dockerfile, stage: Stage) -> Image:
        self._log.begin_step(f"line {stage.opening.number}: {stage.opening}")
        with at_line(stage.opening.number):
            if (base := await self._work.origin(stage.base)).has_triggers:
                raise unmet("the image has ONBUILD instructions, which are not supported")
            image = base.image
            opening = self._settings.get(stage.base) or await self._work.setting_of(image)
        self._work.inputs.append(Input(str(stage.opening), base.digest))
        planned, setting = await asyncio.to_thread(steps.plan, dockerfile, stage, opening)
        for step in planned:
            self._log.begin_step(f"line {step.line.number}: {step.line}")
            if step.line.keyword in stages.DESCRIPTIVE:
                self._log.say("recorded; it does nothing in a sandbox")
            if step.work is None:
                self._work.inputs.append(Input(step.line.whole))
                continue
            with at_line(step.line.number):
                added = await self._work.perform(step.line.whole, step.work, image, self._source.context)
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
        source = self._source
        dockerfile = await asyncio.to_thread(stages.read, source.dockerfile or "", source.arguments)
        for stage in await asyncio.to_thread(dockerfile.needed, source.target):
            image = await self._stage(dockerfile, stage)
            self._work.origins[stage.index] = Cached(image, image.digest)
        return image
