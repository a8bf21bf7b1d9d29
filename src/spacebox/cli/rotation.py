"""`spacebox rotate`."""

import os
from collections.abc import Sequence

import click

from spacebox.cli.connection import connect, load_settings, read_key
from spacebox.cli.keys import overlap_option
from spacebox.cli.output import json_option, short_time, show_json, show_table
from spacebox.client.api import Client, Json
from spacebox.host import files, settings
from spacebox.host.home import Home
from spacebox.host.progress import say
from spacebox.model.errors import Code, SpaceError, unmet

_ORGS = "/admin/api/v1/orgs"
_PARTS = {"keys": None, "ca": "authority", "secrets": "secrets"}


def _rotate_own_keys(client: Client, home: Home, overlap: str) -> dict[str, str]:
    """The operator's comes last, since this runs on it. Returns the old ones' ends, by file."""
    path, ends = f"{_ORGS}/{client.call('GET', _ORGS)[0]['id']}/api-keys", {}
    for file in (home.tenant_key, home.operator_key):
        try:
            with Client(client.link.server.api_url, read_key(file)) as holder:
                own = holder.call("GET", "/admin/api/v1/api-key")
        except SpaceError as error:
            if error.code is not Code.UNAUTHORIZED or file == home.operator_key:
                raise
            say(f"{file} has ended already. Delete it and restart the server to get a new one")
            continue
        made = client.call("POST", f"{path}/{own['id']}:rotate", {"overlap": overlap})
        try:
            files.replace(file, f"{made['secret']}\n".encode(), owner=settings.invoking_user(os.environ))
        except OSError as error:
            raise unmet(
                f"cannot write {file}: {error.strerror}. Put this into it: {made['secret']}"
            ) from None
        ends[file.name] = made["predecessor_expires_at"]
    return ends


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(_PARTS), case_sensitive=False))
@overlap_option
@json_option
def rotate(parts: Sequence[str], overlap: str, as_json: bool) -> None:
    """Replace this home's two API keys, the gateway's CA and the key of the secrets, or the named ones.

    Sandboxes keep running. `spacebox key rotate` replaces any other API key.
    """
    chosen, parts = load_settings(), parts or list(_PARTS)
    ends: Json = {}
    with connect(chosen, start=True, as_operator=True) as connection:
        if "keys" in parts and connection.lease is None:
            raise unmet("the key files are on the server: run this there, or name only ca and secrets")
        if asked := {part: field for part in parts if (field := _PARTS[part])}:
            body = {"overlap": overlap, **dict.fromkeys(asked.values(), True)}
            ring = connection.client.call("POST", "/admin/api/v1/keyring:rotate", body, timeout=None)
            ends |= {
                part: ring[field]["overlaps_until"] or ring[field]["rotated_at"]
                for part, field in asked.items()
            }
        if "keys" in parts:
            ends |= _rotate_own_keys(connection.client, Home(chosen.home), overlap)
            say("clients get the new key from `spacebox env`")
    if as_json:
        show_json({name: {"overlaps_until": end} for name, end in ends.items()})
    else:
        show_table(
            ("REPLACED", "THE OLD ONE ENDS (UTC)"), ((name, short_time(end)) for name, end in ends.items())
        )
