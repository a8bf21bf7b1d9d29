"""Options that several commands share, and the requests that they become."""

import os
import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, TypeVar

import click

from spacebox.cli import env_files
from spacebox.client.api import Json
from spacebox.client.options import show_mount
from spacebox.client.values import Mount
from spacebox.host.progress import printable
from spacebox.host.settings import Settings
from spacebox.model.errors import SpaceError
from spacebox.model.times import parse_duration

F = TypeVar("F", bound=Callable[..., Any])

_FROM_FILES = "spacebox.variables"
_MIB_PER_UNIT = {"": 1, "m": 1, "g": 1024, "t": 1024 * 1024}


def mib(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?(?:([mgt])(?:i?b?))?", text.strip().lower())
    if not match:
        raise click.BadParameter("use a number of MiB, or a size such as 512M or 2G")
    return int(Fraction(match[1]) * _MIB_PER_UNIT[match[2] or ""])


def duration(_: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    if text is None:
        return None
    text = text.strip().lower()
    text += "s" if text.replace(".", "", 1).isdigit() or re.search(r"[a-z][0-9.]+$", text) else ""
    try:
        parse_duration(text, "it")
    except SpaceError as error:
        raise click.BadParameter(error.message) from None
    return text


def duration_or_zero(context: click.Context, parameter: click.Parameter, text: str) -> str | None:
    return "0s" if re.fullmatch("0[smhd]?", text.strip().lower()) else duration(context, parameter, text)


def pairs(_: click.Context, __: click.Parameter, entries: Sequence[str]) -> dict[str, str]:
    for entry in entries:
        if "=" not in entry:
            raise click.BadParameter(f"{entry!r} is not KEY=VALUE")
    return dict(entry.split("=", 1) for entry in entries)


def checked(read: Callable[[Any], object]) -> Callable[[click.Context, click.Parameter, Any], object]:
    """A callback, so that a mistake is found before any server is started."""

    def callback(_: click.Context, __: click.Parameter, value: Any) -> object:
        try:
            return None if value is None else read(value)
        except SpaceError as error:
            raise click.BadParameter(printable(error.message)) from None

    return callback


def _env_files(context: click.Context, parameter: click.Parameter, paths: Sequence[str]) -> None:
    read = checked(lambda paths: dict(pair for path in paths for pair in env_files.read(path).items()))
    context.meta[_FROM_FILES] = read(context, parameter, paths)


def variables(context: click.Context, parameter: click.Parameter, entries: Sequence[str]) -> dict[str, str]:
    for entry in entries:
        if "=" not in entry and entry not in os.environ:
            raise click.BadParameter(f"{entry!r} is neither NAME=VALUE nor a variable that is set here")
    from_files: dict[str, str] = context.meta.get(_FROM_FILES, {})
    return from_files | pairs(
        context, parameter, [e if "=" in e else f"{e}={os.environ[e]}" for e in entries]
    )


def together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def of_duration(name: str, meaning: str) -> Callable[[F], F]:
    return click.option(name, metavar="DURATION", callback=duration, help=meaning)


def _mounts(_: click.Context, __: click.Parameter, entries: Sequence[str]) -> list[Json]:
    mounts = []
    for entry in entries:
        if not (match := re.fullmatch(r"([^:]+)(?::(/.*?))?(?::(ro|rw))?", entry)):
            raise click.BadParameter(f"{entry!r} is not NAME, NAME:/PATH or either with :ro")
        mounts.append(show_mount(Mount(match[1], match[2], match[3] == "ro")))
    return mounts


def of_env() -> Callable[[F], F]:
    meaning = "Set a variable; NAME alone passes on yours."
    return together(
        click.option("-e", "--env", multiple=True, metavar="NAME=VALUE", callback=variables, help=meaning),
        click.option(
            "--env-file",
            multiple=True,
            metavar="FILE",
            callback=_env_files,
            is_eager=True,
            expose_value=False,
            help="Set those of a file with NAME=VALUE on each line. Nothing is expanded, and --env wins.",
        ),
    )


def of_shape() -> Callable[[F], F]:
    return together(
        click.option("--cpus", type=int, help="Whole CPUs."),
        click.option("-m", "--memory", metavar="SIZE", callback=mib, help="Memory: MiB, or such as 2G."),
        click.option("--disk", metavar="SIZE", callback=mib, help="Disk: MiB, or such as 10G."),
        click.option("--runtime", metavar="NAME", help="Insist on this runtime."),
    )


def resources(given: Json) -> Json:
    return {"vcpu": given["cpus"], "memory_mib": given["memory"], "disk_mib": given["disk"]}


def of_sandbox() -> Callable[[F], F]:
    return together(
        click.option(
            "-t", "--template", metavar="NAME", help="A template or a snapshot's id; else SPACE_TEMPLATE."
        ),
        click.option(
            "--image", metavar="REF", help="In its place, an image, which is pulled the first time."
        ),
        click.option("--name", help="A name to find the sandbox by."),
        of_shape(),
        click.option(
            "-v",
            "--volume",
            multiple=True,
            metavar="NAME[:/PATH][:ro]",
            callback=_mounts,
            help="Mount a volume, at /volumes/NAME by default. May be repeated.",
        ),
        of_duration("--queue-timeout", "Wait this long for quota and capacity."),
        of_env(),
    )


def of_command() -> Callable[[F], F]:
    return together(
        click.option(
            "--timeout", metavar="DURATION", callback=duration, help="End the command after 30, 90s, 5m, ..."
        ),
        click.option("-u", "--user", help="The guest's account to run as."),
        click.option("-w", "--cwd", metavar="DIR", help="The guest's directory to run in."),
    )


def sandbox_request(settings: Settings, given: Json) -> Json:
    # A server that is running already may have been started with other settings.
    only = settings.runtimes[0] if len(settings.runtimes) == 1 else None
    return {
        "template": given["template"] or (None if given["image"] else settings.template),
        "image": given["image"],
        "name": given["name"],
        "runtime": given["runtime"] or only,
        "env": given["env"],
        "volume_mounts": given["volume"],
        "queue_timeout": given["queue_timeout"],
        "resources": resources(given),
    }


def command_request(given: Json) -> Json:
    return {"command": list(given["command"]), **{name: given[name] for name in ("timeout", "user", "cwd")}}
