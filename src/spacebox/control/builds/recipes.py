"""Carries out a recipe."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from spacebox.control.builds.logs import Log
from spacebox.control.builds.work import Work
from spacebox.control.builds.workshop import stacked
from spacebox.model.builds import recipes
from spacebox.model.builds.recipes import Recipe, Verb
from spacebox.model.errors import SpaceError, excerpt, not_found
from spacebox.model.templates import Image, Input


@contextmanager
def _at(step: str | int) -> Iterator[None]:
    try:
        yield
    except SpaceError as error:
        error.details["step"] = str(step)
        raise


async def _base(work: Work, recipe: Recipe, log: Log) -> Image:
    log.begin_step(opening := f"FROM {recipe.base}")
    base = await (
        work.template(recipe.base) if recipe.on_template else work.image(recipe.base, recipe.sealed)
    )
    if base is None:
        raise not_found(f"the template {excerpt(recipe.base)}")
    work.inputs.append(Input(opening, base.digest))
    if base.image.sudo:
        return base.image
    log.begin_step(text := f"add the user {recipes.USER}, with sudo")
    added = await work.perform(text, recipes.PREPARATION, base.image, None)
    image = replace(base.image, layers=stacked(base.image.layers, added), sudo=True)
    if recipe.on_template and image.user != "root":
        return image
    return replace(image, user=recipes.USER, workdir=image.workdir if recipe.on_template else None)


async def build(work: Work, recipe: Recipe, log: Log, try_apps: Callable[[Image], Awaitable[None]]) -> Image:
    """The variables of its steps reach the start command, and no other command of a sandbox."""
    with _at("base"):
        image = await _base(work, recipe, log)
        setting = await work.setting_of(image)
    for number, step in enumerate(recipe.steps, 1):
        log.begin_step(f"step {number}: {step}")
        with _at(number):
            work.cached &= not step.anew
            if step.verb is Verb.USER and step.word(0) == "root":
                task, setting = None, replace(setting, user="root")
            else:
                task, setting = await asyncio.to_thread(recipes.plan, step, setting)
            if task:
                image = replace(
                    image,
                    layers=stacked(image.layers, await work.perform(str(step), task, image, step.files)),
                )
            if step.verb is Verb.WORKDIR:
                image = replace(image, workdir=setting.workdir)
            elif step.verb is Verb.USER:
                # On gVisor, sudo is offered to the template's own user, and root needs no offer.
                sudo = setting.user in ("root", recipes.USER) or step.word(1) == "true"
                image = replace(image, user=setting.user, sudo=sudo)
                setting = replace(setting, workdir=(await work.setting_of(image)).workdir)
    if app := recipes.start_app(recipe, setting):
        image = replace(image, apps=(*(each for each in image.apps if each.name != app.name), app))
        log.begin_step("trying the start command, which has no network until a sandbox is made")
        with _at("finalize"):
            await try_apps(image)
    return image
