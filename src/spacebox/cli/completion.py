"""Completion in bash, zsh and fish: of commands and options, and of what the server has."""

import os
import re
from collections.abc import Callable
from contextlib import suppress

import click
from click.shell_completion import get_completion_class

from spacebox.cli.connection import connect
from spacebox.host import settings
from spacebox.model.errors import SpaceError

_SECONDS = 2
# A name may be anybody's choice, and the shell would read what it is offered.
_HARMLESS = re.compile(r"\w[\w.:@/-]*", re.ASCII)
_LISTS = {"sandbox": "sandboxes", "sandboxes": "sandboxes", "template": "templates", "approval": "approvals"}


def _from_the_server(collection: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    def complete(_: click.Context, __: click.Parameter, typed: str) -> list[str]:
        query = {"limit": "1000"} | ({"state": "pending"} if collection == "approvals" else {})
        with suppress(SpaceError, OSError), connect(settings.load(os.environ)) as connection:
            found = connection.client.call("GET", f"/v1/{collection}", params=query, timeout=_SECONDS)["data"]
            words = ((each.get("name") or "", each.get("id", "")) for each in found)
            fitting = ([w for w in pair if w.startswith(typed) and _HARMLESS.fullmatch(w)] for pair in words)
            return [each[0] for each in fitting if each]
        return []

    return complete


def equip(command: click.Command) -> None:
    for parameter in command.params:
        if collection := _LISTS.get(parameter.name or ""):
            parameter._custom_shell_complete = _from_the_server(collection)
    for each in command.commands.values() if isinstance(command, click.Group) else ():
        equip(each)


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, options, sandboxes and templates.

    For bash or zsh, put `eval "$(spacebox completion bash)"` with your shell's name into its start-up file.
    For fish, it is `spacebox completion fish | source`. `spacebox` has to be on PATH.
    """
    kind = get_completion_class(shell)
    assert kind
    click.echo(kind(context.find_root().command, {}, "spacebox", "_SPACEBOX_COMPLETE").source())
