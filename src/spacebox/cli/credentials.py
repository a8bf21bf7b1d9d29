"""`spacebox secret`: values that the gateway adds to requests, and that no sandbox sees."""

import getpass
import os
import re
import sys

import click

from spacebox.cli.connection import connect, load_settings
from spacebox.cli.options import checked
from spacebox.cli.output import json_option, short_time, show_json, show_table
from spacebox.client import egress
from spacebox.host import typed_files
from spacebox.host.progress import say
from spacebox.model import limits
from spacebox.model.egress import credentials
from spacebox.model.errors import excerpt, invalid, not_found

_NOT_IN_ARGUMENTS = (
    "a secret's value is never an argument, since others on this host can read those; "
    "type it at the prompt, pipe it in, or use --from-env"
)


def _name(text: str) -> str:
    if "=" in text:
        raise invalid(_NOT_IN_ARGUMENTS)
    credentials.check_name(text, "a secret's name")
    return text


def _value(name: str, variable: str | None) -> str:
    if variable is not None:
        if variable not in os.environ:  # not quoted, as `--from-env $TOKEN` makes it the secret itself
            raise invalid("--from-env names no variable that is exported here; give its name, with no $")
        text = os.environ[variable]
    elif not sys.stdin:
        text = ""
    elif sys.stdin.isatty():
        text = getpass.getpass(f"Value of {name}: ")
    else:
        text = typed_files.decode(sys.stdin.buffer.read(4 * limits.SECRET_BYTES), "the input")
    if not (text := re.sub(r"\r?\n\Z", "", text)):
        raise invalid("the value is empty; type it at the prompt, pipe it in, or use --from-env")
    credentials.check_value(text)
    return text


@click.group()
def secret() -> None:
    """Store, list and delete secrets, for use with --secret.

    These use the running server, or else start one for the time.
    """


@secret.command("set", context_settings={"allow_extra_args": True})
@click.argument("name", callback=checked(_name))
@click.option("--from-env", "variable", metavar="VARIABLE", help="Take the value from this variable.")
@json_option
@click.pass_context
def store(context: click.Context, name: str, variable: str | None, as_json: bool) -> None:
    """Store a secret, or give it a new value, which live sandboxes get at once.

    The value is read from a hidden prompt, or from stdin without its final newline. It cannot be read back.
    """
    if context.args:  # click's own refusal would repeat it
        raise click.UsageError(_NOT_IN_ARGUMENTS)
    settings, value = load_settings(), _value(name, variable)
    with connect(settings, start=True) as connection:
        reference, new = egress.set_secret(connection.client, name, value)
    if as_json:
        show_json(reference)
    else:
        say(f"stored {name}; use it with --secret {name}@HOST" if new else f"gave {name} its new value")
        click.echo(reference["credential_reference_id"])


@secret.command()
@json_option
def ls(as_json: bool) -> None:
    """List secrets, without their values."""
    with connect(load_settings(), start=True) as connection:
        found = egress.secrets(connection.client)
    if as_json:
        show_json(found)
        return
    show_table(
        ("ID", "NAME", "PROVIDER", "HOSTS", "UPDATED (UTC)"),
        (
            (
                *(each["credential_reference_id"], each["name"], each["provider"]),
                *(",".join(each["hosts"] or ()) or "any", short_time(each["updated_at"])),
            )
            for each in found
        ),
    )


@secret.command()
@click.argument("name")
@json_option
def rm(name: str, as_json: bool) -> None:
    """Delete a secret that no sandbox uses, by name or id."""
    with connect(load_settings(), start=True) as connection:
        known = egress.secrets(connection.client)
        found = [each for key in ("name", "credential_reference_id") for each in known if each[key] == name]
        if not found:
            raise not_found(f"the secret {excerpt(name)}")
        egress.delete_secret(connection.client, reference_id := found[0]["credential_reference_id"])
    if as_json:
        show_json({"credential_reference_id": reference_id, "deleted": True})
    else:
        click.echo(reference_id)
