"""`spacebox key`: an organization's service keys."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import click

from spacebox.cli import options
from spacebox.cli.connection import connect, load_settings
from spacebox.cli.output import json_option, short_time, show_json, show_table
from spacebox.client.api import Client, Json
from spacebox.client.sandbox import pick
from spacebox.host.home import Home
from spacebox.host.progress import say
from spacebox.model.errors import excerpt, not_found, unmet

_ORGS = "/admin/api/v1/orgs"

overlap_option = click.option(
    "--overlap",
    metavar="DURATION",
    default="1h",
    show_default=True,
    callback=options.duration_or_zero,
    help="How long the old one stays good; 0 after a leak.",
)
_org_option = click.option("--org", metavar="NAME", help="Another organization than yours. For the operator.")


@contextmanager
def _organization(name: str | None) -> Iterator[tuple[Client, str]]:
    with connect(load_settings(), as_operator=name is not None) as connection:
        known = connection.client.call("GET", _ORGS)
        yield connection.client, f"{_ORGS}/{(pick(name, known, 'organization') if name else known[0])['id']}"


def _show_new(made: Json, as_json: bool) -> None:
    if as_json:
        show_json(made)
    else:
        say(f"made the key {made['api_key']['id']}; its secret cannot be shown again")
        click.echo(made["secret"])


@click.group()
def key() -> None:
    """Create, list, rotate and revoke service keys."""


@key.command()
@click.argument("name")
@_org_option
@click.option("--user", metavar="EMAIL", help="The user that the key acts as; yourself by default.")
@click.option(
    "--surface", "surfaces", multiple=True, type=click.Choice(["native", "ecw"]), help="The APIs it opens."
)
@options.of_duration("--expires", "It stops working after this long.")
@json_option
def create(
    name: str, org: str | None, user: str | None, surfaces: Sequence[str], expires: str | None, as_json: bool
) -> None:
    """Create a key and print its secret, this once."""
    if org and not user:
        raise click.UsageError("--org needs --user, the user of that organization whom the key acts as")
    with _organization(org) as (client, path):
        request: dict[str, object] = {
            "name": name,
            "allowed_surfaces": list(surfaces or ["native"]),
            "expires_in": expires,
        }
        if user:
            ids = {each["email"]: each["id"] for each in client.call("GET", f"{path}/users")}
            if user.lower() not in ids:
                raise not_found(f"the user {excerpt(user)}")
            request["user_id"] = ids[user.lower()]
        _show_new(client.call("POST", f"{path}/api-keys", request), as_json)


@key.command()
@click.argument("which", metavar="KEY")
@_org_option
@overlap_option
@json_option
def rotate(which: str, org: str | None, overlap: str, as_json: bool) -> None:
    """Replace a key, by name or id, and print its successor's secret, this once."""
    with _organization(org) as (client, path):
        keys = [each for each in client.call("GET", f"{path}/api-keys") if not each["successor_id"]]
        chosen, home = pick(which, keys, "valid key"), Home(load_settings().home)
        files = {each.name: each for each in (home.tenant_key, home.operator_key) if each.exists()}
        if not org and client.link.server.is_local and chosen["name"] in files:
            raise unmet(f"`spacebox rotate keys` replaces that one, and writes {files[chosen['name']]} too")
        _show_new(
            client.call("POST", f"{path}/api-keys/{chosen['id']}:rotate", {"overlap": overlap}), as_json
        )


@key.command()
@_org_option
@click.option("--all", "revoked", is_flag=True, help="Revoked and expired keys too.")
@json_option
def ls(org: str | None, revoked: bool, as_json: bool) -> None:
    """List keys, newest first."""
    with _organization(org) as (client, path):
        keys = client.call("GET", f"{path}/api-keys", params={"include_revoked": revoked})
    if as_json:
        show_json(keys)
        return
    times = ("created_at", "last_used_at", "expires_at", "revoked_at")
    show_table(
        ("ID", "NAME", "USER", "CREATED (UTC)", "LAST USED", "EXPIRES", "REVOKED"),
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
