"""`spacebox key`: an organization's service keys."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import click

from spacebox.cli.connection import connect, load_settings
from spacebox.cli.output import json_option, short_time, show_json, show_table
from spacebox.client.api import Client
from spacebox.client.sandbox import pick
from spacebox.host.progress import say
from spacebox.model.errors import excerpt, not_found

_ORGS = "/admin/api/v1/orgs"

_org_option = click.option("--org", metavar="NAME", help="Another organization than yours. For the operator.")


@contextmanager
def _organization(name: str | None) -> Iterator[tuple[Client, str]]:
    with connect(load_settings(), as_operator=name is not None) as connection:
        known = connection.client.call("GET", _ORGS)
        yield connection.client, f"{_ORGS}/{(pick(name, known, 'organization') if name else known[0])['id']}"


@click.group()
def key() -> None:
    """Create, list and revoke service keys."""


@key.command()
@click.argument("name")
@_org_option
@click.option("--user", metavar="EMAIL", help="The user that the key acts as; yourself by default.")
@click.option(
    "--surface", "surfaces", multiple=True, type=click.Choice(["native", "ecw"]), help="The APIs it opens."
)
@json_option
def create(name: str, org: str | None, user: str | None, surfaces: Sequence[str], as_json: bool) -> None:
    """Create a key and print its secret, this once."""
    if org and not user:
        raise click.UsageError("--org needs --user, the user of that organization whom the key acts as")
    with _organization(org) as (client, path):
        request: dict[str, object] = {"name": name, "allowed_surfaces": list(surfaces or ["native"])}
        if user:
            ids = {each["email"]: each["id"] for each in client.call("GET", f"{path}/users")}
            if user.lower() not in ids:
                raise not_found(f"the user {excerpt(user)}")
            request["user_id"] = ids[user.lower()]
        made = client.call("POST", f"{path}/api-keys", request)
    if as_json:
        show_json(made)
    else:
        say(f"made the key {made['api_key']['id']}; its secret cannot be shown again")
        click.echo(made["secret"])


@key.command()
@_org_option
@click.option("--all", "revoked", is_flag=True, help="Revoked keys too.")
@json_option
def ls(org: str | None, revoked: bool, as_json: bool) -> None:
    """List keys, newest first."""
    with _organization(org) as (client, path):
        keys = client.call("GET", f"{path}/api-keys", params={"include_revoked": revoked})
    if as_json:
        show_json(keys)
        return
    times = ("created_at", "last_used_at", "revoked_at")
    show_table(
        ("ID", "NAME", "USER", "CREATED (UTC)", "LAST USED", "REVOKED"),
        ((k["id"], k["name"], k["created_by_email"], *(short_time(k[name]) for name in times)) for k in keys),
    )


@key.command()
@click.argument("which", metavar="KEY")
@_org_option
@json_option
def revoke(which: str, org: str | None, as_json: bool) -> None:
    """Revoke a key, by name or id, at once."""
    with _organization(org) as (client, path):
        chosen = pick(which, client.call("GET", f"{path}/api-keys"), "key")
        client.call("DELETE", f"{path}/api-keys/{chosen['id']}")
    if as_json:
        show_json({"id": chosen["id"], "revoked": True})
    else:
        click.echo(chosen["id"])
