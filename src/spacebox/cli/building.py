"""The commands that make a release: `template build`, `import` and `commit`."""

import os
import re
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import click

from spacebox.cli import network_options, options
from spacebox.cli.connection import connect, load_settings
from spacebox.cli.options import checked
from spacebox.cli.output import json_option, show_json
from spacebox.client import builds
from spacebox.client.api import Client, Json
from spacebox.client.link import new_key
from spacebox.client.transports import complete
from spacebox.host import typed_files
from spacebox.host.progress import printable, say
from spacebox.model.builds import stages
from spacebox.model.builds.patterns import Ignored
from spacebox.model.errors import invalid
from spacebox.model.templates import Reference, parse_reference

_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def show_log(text: str, *, aside: bool = True) -> None:
    """A step's output must not drive the terminal."""
    parts = re.split(r"([\n\r\t])", _COLOURS.sub("", text))
    click.echo("".join(part if part in "\n\r\t" else printable(part) for part in parts), nl=False, err=aside)


def _names(texts: Sequence[str]) -> list[Reference]:
    found = list(map(parse_reference, texts))
    if len({each.name for each in found}) > 1 or not all(each.tag for each in found):
        raise invalid("write NAME or NAME:TAG, with the same NAME each time")
    return found


def _settings(path: str) -> object:
    return typed_files.read_json(builds.read_text(path), path)


_of_release = options.together(
    click.option(
        "-t",
        "--tag",
        "names",
        multiple=True,
        required=True,
        metavar="NAME[:TAG]",
        callback=checked(_names),
        help="The template, and the tag to move. May be repeated.",
    ),
    click.option(
        "--settings",
        metavar="FILE",
        callback=checked(_settings),
        help="The template's apps, resources and policies, in JSON.",
    ),
    click.option("--system", is_flag=True, help="As the operator, for every organization."),
    json_option,
)


class _Upload(NamedTuple):
    field: str
    path: str
    ignored: Ignored | None = None


def _make(given: Json, source: Callable[[Client], Json], upload: _Upload | None = None) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    first, *others = given["names"]
    request = {
        "template": f"{first.name}:{first.tag}",
        "tags": [each.tag for each in others],
        "system": given["system"],
        **({} if given["settings"] is None else {"settings": given["settings"]}),
    }
    with connect(load_settings(), start=True, as_operator=given["system"]) as connection:
        client = connection.client
        request |= source(client)
        if upload:
            # The upload of a refused build would be in vain, and hold one of a few places for an hour.
            trial = request | {upload.field: "", "dry_run": True}
            client.call("POST", "/v1/builds", trial, headers=new_key())
            request[upload.field] = complete(builds.upload(client.link, upload.path, upload.ignored))
        ended = complete(builds.perform(client.link, request, show_log))
    if given["as_json"]:
        show_json(ended)
    elif ended["reference"]:
        click.echo(ended["reference"])
    if ended["state"] != "succeeded":
        say(f"the build has {'failed' if ended['error'] else 'been canceled'}, and {first.name} is as it was")
    return 0 if ended["state"] == "succeeded" else 1


@click.command()
@_of_release
@click.option("-f", "--file", metavar="FILE", help="The Dockerfile, or - for stdin; else the one in DIR.")
@click.option(
    "--build-arg",
    multiple=True,
    metavar="NAME=VALUE",
    callback=options.variables,
    help="The value of an ARG.",
)
@click.option("--target", metavar="STAGE", help="Stop at this stage.")
@click.option("--pull", is_flag=True, help="Ask the registries what the tags stand for now.")
@click.option("--no-cache", is_flag=True, help="Carry out every step anew.")
@options.of_shape()
@network_options.of_policy()
@click.argument("folder", metavar="DIR", type=click.Path(exists=True, file_okay=False))
def build(folder: str, file: str | None, **given: Any) -> int:
    """Build a Dockerfile, with DIR as its context, and print the release.

    Each RUN has a sandbox of its own. It reaches the public internet and the host's package indexes. --secret
    adds to that, and the other options on the network replace it.
    """
    file = file or builds.find_dockerfile(folder)
    text = typed_files.decode(sys.stdin.buffer.read(), "the input") if file == "-" else builds.read_text(file)
    dockerfile, ignored = stages.read(text, given["build_arg"]), builds.ignored_in(folder, file)
    lines = [line for stage in dockerfile.needed(given["target"]) for line in stage.body]
    copies = any(line.keyword in ("COPY", "ADD") and line.flag("from") is None for line in lines)
    if given["secret"] and not network_options.has_policy(given | {"secret": None}):
        given |= {"internet": True, "allow_packages": True}

    def source(client: Client) -> Json:
        return {
            "dockerfile": text,
            "build_args": given["build_arg"],
            "resources": options.resources(given),
            "network_policy": network_options.policy_document(client, given),
            **{name: given[name] for name in ("target", "pull", "no_cache", "runtime")},
        }

    return _make(given, source, _Upload("context", folder, ignored) if copies else None)


@click.command("import")
@_of_release
@click.option("--image", metavar="NAME", help="Which one, where the archive has several.")
@click.argument("source")
def import_image(source: str, image: str | None, **given: Any) -> int:
    """Make a release of an image, and print it.

    SOURCE is an image in a registry, or the path of an OCI layout or of an archive from `docker save`.
    """
    source = "/dev/stdin" if source == "-" else source
    is_path = source.startswith(("/", ".")) or source.endswith((".tar", ".gz", ".tgz", ".zst"))
    if not (is_path or os.path.isfile(source) or os.path.exists(os.path.join(source, "oci-layout"))):
        if image is not None:
            raise invalid(f"--image chooses from an archive, and there is none at {source}")
        return _make(given, lambda _: {"image": source})
    if not os.path.exists(source):
        raise invalid(f"there is no archive or layout at {source}")
    return _make(given, lambda _: {"image": image}, _Upload("archive", source))


@click.command()
@_of_release
@click.argument("sandbox")
def commit(sandbox: str, **given: Any) -> int:
    """Make a release of the files of SANDBOX, which goes on running, and print it."""
    return _make(given, lambda client: {"sandbox_id": client.named(sandbox).id})
