"""`cp`, `diff`, and the copies of `run`."""

import os
import posixpath
from collections.abc import Sequence
from contextlib import suppress

import click

from spacebox.cli import progress_bars
from spacebox.cli.output import json_option, show_json
from spacebox.cli.sandboxes import opened
from spacebox.client.sync import Sandbox
from spacebox.host.progress import printable, say
from spacebox.model.errors import SpaceError, excerpt

_MARKS = {"added": "A", "changed": "C", "removed": "D"}


def _last_name(path: str) -> str | None:
    """None for one such as `.` or `dir/.`, which stands for a directory's contents."""
    name = posixpath.basename(path.rstrip("/"))
    return None if name in ("", ".", "..") else name


def _upload(box: Sandbox, local: str, path: str, user: str | None) -> None:
    with progress_bars.shown(local) as progress:
        box.files.upload(local, path, progress=progress, user=user)


def _download(box: Sandbox, path: str, local: str, user: str | None) -> None:
    with progress_bars.shown(path) as progress:
        left_out = box.files.download(path, local, progress=progress, user=user)
    for name in left_out:
        say(f"the symlink {excerpt(name)} leads out of {local}, and is left out")


def bring_in(box: Sandbox, sources: Sequence[str], user: str | None) -> str | None:
    """Returns where the first directory has gone."""
    names = [os.path.basename(os.path.abspath(source)) or "root" for source in sources]
    for source, name in zip(sources, names, strict=True):
        _upload(box, source, f"./{name}", user)
    return next(
        (f"./{name}" for source, name in zip(sources, names, strict=True) if os.path.isdir(source)), None
    )


def read_outputs(_: click.Context, __: click.Parameter, entries: Sequence[str]) -> list[tuple[str, str]]:
    outputs = []
    for path, _colon, given in (entry.partition(":") for entry in entries):
        if not (path and (local := given or _last_name(path))):
            raise click.BadParameter(f"{path!r} has no name of its own; write {path or '.'}:LOCAL")
        outputs.append((path, local + (_last_name(path) or "") if local.endswith("/") else local))
    return outputs


def take_out(box: Sandbox, outputs: Sequence[tuple[str, str]], cwd: str | None, user: str | None) -> bool:
    """Whether all could be had. One that cannot does not cost the others."""
    whole = True
    for path, local in outputs:
        try:
            _download(box, posixpath.join(cwd or ".", path), local, user)
        except (SpaceError, OSError) as error:
            say(f"--out {path}: {error}")
            whole = False
    return whole


def _split(text: str) -> tuple[str | None, str]:
    """As for scp, a colon before any slash marks a sandbox."""
    sandbox, colon, path = text.partition(":")
    return (sandbox, path or ".") if colon and sandbox and "/" not in sandbox else (None, text)


def _is_folder(box: Sandbox, path: str, user: str | None) -> bool:
    if not box.files.exists(path, user=user):
        return False
    if (kind := box.files.stat(path, user=user).type) != "symlink":
        return kind == "directory"
    with suppress(SpaceError):  # only a directory has a parent
        return box.files.exists(f"{path}/..", user=user)
    return False


@click.command()
@click.argument("source")
@click.argument("target")
@click.option("-u", "--user", help="The guest's account to act as.")
def cp(source: str, target: str, user: str | None) -> None:
    """Copy a file or a directory to or from a sandbox.

    One of SOURCE and TARGET is SANDBOX:PATH. As with `cp -r`, a TARGET that is a directory gets the source
    under its own name, and `DIR/.` stands for a directory's contents.
    """
    (giver, source), (taker, target) = _split(source), _split(target)
    if (sandbox := giver or taker) is None or (giver and taker):
        raise click.UsageError("exactly one of SOURCE and TARGET must be SANDBOX:PATH")
    with opened(sandbox) as box:
        into = target.endswith("/") or (_is_folder(box, target, user) if taker else os.path.isdir(target))
        if into and (name := _last_name(source)):
            target = posixpath.join(target, name)
        (_upload if taker else _download)(box, source, target, user)


@click.command()
@click.argument("sandbox")
@click.argument("path", default="/")
@json_option
def diff(sandbox: str, path: str, as_json: bool) -> None:
    """List what has been added (A), changed (C) and removed (D) since the template, under PATH."""
    with opened(sandbox) as box:
        changes = box.diff(path)
    if as_json:
        show_json([vars(each) for each in changes])
        return
    for each in changes:
        click.echo(f"{_MARKS[each.change]} {printable(each.path)}{'/' * (each.type == 'directory')}")


COMMANDS = (cp, diff)
