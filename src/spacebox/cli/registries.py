"""`spacebox registry`."""

import getpass
import sys
from urllib.parse import quote

import click

from spacebox.cli.connection import connect, load_settings
from spacebox.cli.options import checked
from spacebox.cli.output import json_option, short_time, show_json, show_table
from spacebox.host import typed_files
from spacebox.host.progress import say
from spacebox.model import limits
from spacebox.model.builds import registries

_PATH = "/v1/registry-logins"
_host = click.argument("host", callback=checked(lambda text: registries.read_place(text).registry))


@click.group()
def registry() -> None:
    """Store the logins that the organization pulls images with."""


@registry.command()
@_host
@click.option("-u", "--username", required=True, help="The account.")
def login(host: str, username: str) -> None:
    """Store a login. The password is read from a hidden prompt, or from stdin."""
    if sys.stdin and not sys.stdin.isatty():
        password = typed_files.decode(sys.stdin.buffer.read(4 * limits.SECRET_BYTES), "the input").rstrip(
            "\r\n"
        )
    else:
        password = getpass.getpass(f"Password of {username} at {host}: ")
    with connect(load_settings(), start=True) as connection:
        connection.client.call("PUT", f"{_PATH}/{quote(host)}", {"username": username, "password": password})
    say(f"stored the login to {host}; the next pull from there tries it")


@registry.command()
@_host
def logout(host: str) -> None:
    """Delete a login."""
    with connect(load_settings(), start=True) as connection:
        connection.client.call("DELETE", f"{_PATH}/{quote(host)}")


@registry.command()
@json_option
def ls(as_json: bool) -> None:
    """List logins, without their passwords."""
    with connect(load_settings(), start=True) as connection:
        found = connection.client.call("GET", _PATH)["data"]
    if as_json:
        show_json(found)
    else:
        rows = ((each["registry"], each["username"], short_time(each["updated_at"])) for each in found)
        show_table(("REGISTRY", "USERNAME", "UPDATED (UTC)"), rows)
