"""`spacebox template`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial

import click

from spacebox.cli import building, progress_bars
from spacebox.cli.connection import Connection, connect, load_settings
from spacebox.cli.output import json_option, short_time, show_json, show_table
from spacebox.client import builds
from spacebox.client.api import Json
from spacebox.client.transports import complete
from spacebox.host.progress import printable, say
from spacebox.model import ids
from spacebox.model.errors import invalid, not_found
from spacebox.model.templates import Reference, check_name, check_tag, parse_reference

_SHORT_DIGEST = len("sha256:") + 12
_system = click.option("--system", is_flag=True, help="As the operator, for a system template.")


def _connected(system: bool = False) -> AbstractContextManager[Connection]:
    return connect(load_settings(), start=True, as_operator=system)


def _path(text: str, system: bool) -> str:
    """Of NAME or NAME:TAG."""
    return f"/v1/templates/{text.replace(':', '/tags/')}{'?system=true' * system}"


def _version(reference: Reference) -> str:
    return reference.tag or reference.digest_prefix or ""


@click.group(commands=[building.build, building.import_image, building.commit])
def template() -> None:
    """Build, list, tag and delete templates."""


def _releases(found: Json) -> list[tuple[str | None, ...]]:
    return [
        (
            *(",".join(release["tags"]) or None, digest[:_SHORT_DIGEST]),
            *(progress_bars.size(release["artifact_size_bytes"]), short_time(release["built_at"])),
        )
        for digest, release in {variant["content_hash"]: variant for variant in found["variants"]}.items()
    ]


@template.command()
@json_option
def ls(as_json: bool) -> None:
    """List templates, with a line for each release."""
    with _connected() as connection:
        found = complete(connection.client.link.items("/v1/templates"))
    if as_json:
        show_json(found)
        return
    rows = (
        (each["name"], *release, "system" if each["system"] else "organization")
        for each in found
        for release in _releases(each) or [(None,) * 4]
    )
    show_table(("NAME", "TAGS", "DIGEST", "SIZE", "BUILT (UTC)", "OWNER"), rows)


def _describe(release: Json) -> list[str]:
    lines = [
        release["reference"],
        f"size: {progress_bars.size(release['size_bytes'])}",
        f"user: {release['user']}",
    ]
    lines += [f"directory: {release['working_directory'] or 'the home'}"]
    lines += [f"env: {name}={value}" for name, value in release["env"].items()]
    lines += [f"app {app['name']}: {' '.join(app['command'])}" for app in release["apps"]]
    for each in release["inputs"]:
        digest = f"  ({each['digest'][:_SHORT_DIGEST]})" if each["digest"] else ""
        lines.append("step: " + each["step"].partition("\n")[0] + digest)
    return lines


@template.command()
@click.argument("reference", metavar="NAME[:TAG|@DIGEST]")
@json_option
def show(reference: str, as_json: bool) -> None:
    """Show a release, and what went into it."""
    wanted = parse_reference(reference)
    with _connected() as connection:
        release = connection.client.call("GET", f"/v1/templates/{wanted.name}/releases/{_version(wanted)}")
    if as_json:
        show_json(release)
    else:
        click.echo("\n".join(map(printable, _describe(release))))


@template.command()
@_system
@click.argument("reference", metavar="NAME[:TAG|@DIGEST]")
@click.argument("new", metavar="TAG")
def tag(reference: str, new: str, system: bool) -> None:
    """Put TAG on a release. Sandboxes that are there stay on theirs."""
    wanted = parse_reference(reference)
    check_tag(new := new.removeprefix(f"{wanted.name}:"))
    with _connected(system) as connection:
        connection.client.call("PUT", _path(f"{wanted.name}:{new}", system), {"release": _version(wanted)})
    click.echo(f"{wanted.name}:{new}")


@template.command()
@_system
@click.argument("references", nargs=-1, required=True, metavar="NAME[:TAG]...")
def rm(references: Sequence[str], system: bool) -> None:
    """Delete templates, or single tags. Sandboxes and snapshots keep their release."""
    wanted = {text: parse_reference(text) for text in references}
    if not all(each.tag for each in wanted.values()):
        raise invalid("a release goes by itself once it has no tag; remove its tags, or the template")
    with _connected(system) as connection:
        for text, each in wanted.items():
            connection.client.call("DELETE", _path(text, system))
            click.echo(text if ":" in text else each.name)


@template.command()
@_system
@click.argument("name", metavar="NAME|BUILD")
def logs(name: str, system: bool) -> None:
    """Print the log of a template's last build, or of the one with that id, until it has ended."""
    with _connected(system) as connection:
        client = connection.client
        check_name(name := name.partition(":")[0])
        if not name.startswith(ids.Prefix.BUILD):
            found = (each for page in client.pages("/v1/builds", {"template": name}) for each in page["data"])
            if not (last := next((each for each in found if each["system"] or not system), None)):
                raise not_found(f"a build of {name}")
            name = last["id"]
        ended = complete(builds.follow(client.link, name, partial(building.show_log, aside=False)))
    if ended["state"] == "canceled":
        say("the build was canceled")
