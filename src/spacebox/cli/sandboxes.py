"""Commands that list, make and change sandboxes."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click

from spacebox.cli import network_options, options
from spacebox.cli.connection import connect, load_settings
from spacebox.cli.output import json_option, short_time, show_json, show_table
from spacebox.client.api import Client, Json
from spacebox.host.progress import say
from spacebox.model.errors import SpaceError, excerpt, invalid, not_found


def pick(text: str, items: Sequence[Json], what: str, prefix: str = "") -> Json:
    """By name, or else by the start of an id."""
    found = [item for item in items if item["name"] == text]
    found = found or [item for item in items if text and item["id"].startswith((text, prefix + text))]
    if not found:
        raise not_found(f"the {what} {excerpt(text)}")
    if len(found) > 1:
        raise invalid(f"{excerpt(text)} could be any of {', '.join(item['id'] for item in found[:5])}")
    return found[0]


def resolve(client: Client, text: str) -> str:
    if re.fullmatch(r"sbx_[0-9a-f-]{36}", text):
        return text
    return str(pick(text, list(client.sandboxes()), "sandbox", "sbx_")["id"])


def create_or_leave_nothing(client: Client, request: Json, given: Json) -> str:
    """`given` has the options on the network, some of which take the server to become part of a request."""
    if (policy := network_options.policy_document(client, given)) is not None:
        request = request | {"network_policy": policy}
    headers = network_options.profiles_header(given)
    accepted = client.begin("POST", "/v1/sandboxes", request, hold=False, headers=headers)
    try:
        client.finish(accepted)
    except (SpaceError, KeyboardInterrupt):
        with suppress(SpaceError):
            client.delete(accepted["sandbox_id"])
        raise
    return str(accepted["sandbox_id"])


@click.command()
@click.option("--state", "states", multiple=True, help="Only those in this state; may be repeated.")
@click.option(
    "--metadata",
    multiple=True,
    metavar="KEY=VALUE",
    callback=options.pairs,
    help="Only those with this pair.",
)
@json_option
def ls(states: Sequence[str], metadata: dict[str, str], as_json: bool) -> None:
    """List sandboxes, newest first."""
    with connect(load_settings()) as connection:
        found = list(connection.client.sandboxes(states, metadata))
    if as_json:
        show_json(found)
        return
    show_table(
        ("ID", "NAME", "STATE", "TEMPLATE", "RUNTIME", "CREATED (UTC)"),
        (
            (
                *(each["id"], each["name"]),
                each["state"] + (f" ({each['failure']['reason']})" if each["failure"] else ""),
                *(each["template"], each["runtime"], short_time(each["created_at"])),
            )
            for each in found
        ),
    )


@click.command()
@options.of_sandbox()
@network_options.of_policy()
@network_options.of_profiles()
@click.option(
    "--metadata", multiple=True, metavar="KEY=VALUE", callback=options.pairs, help="A pair to find it by."
)
@click.option(
    "--idle-timeout", metavar="DURATION", callback=options.duration, help="Act after this long unused."
)
@click.option(
    "--idle-action", type=click.Choice(["suspend", "delete"]), help="What to do then; suspend by default."
)
@json_option
def create(as_json: bool, **given: Any) -> None:
    """Create a sandbox and print its id.

    It reaches nothing outside but what its template's policy allows. The options on the network replace that
    policy.
    """
    settings = load_settings()
    request = options.sandbox_request(settings, given)
    request |= {name: given[name] for name in ("metadata", "idle_timeout", "idle_action")}
    with connect(settings) as connection:
        sandbox_id = create_or_leave_nothing(connection.client, request, given)
        if as_json:
            show_json(connection.client.sandbox(sandbox_id))
        else:
            click.echo(sandbox_id)


def _action(name: str, description: str) -> click.Command:
    @click.command(name, help=description)
    @click.argument("sandboxes", nargs=-1, required=True, metavar="SANDBOX...")
    @json_option
    def act(sandboxes: Sequence[str], as_json: bool) -> int:
        results = []
        with connect(load_settings()) as connection:
            client = connection.client
            for text in sandboxes:
                try:
                    sandbox_id = resolve(client, text)
                    operation = client.delete(sandbox_id) if name == "rm" else client.act(sandbox_id, name)
                except SpaceError as error:
                    say(error.message if len(sandboxes) == 1 else f"{text}: {error.message}")
                    continue
                results.append({"id": sandbox_id, "state": operation["result"]["state"]})
                if not as_json:
                    click.echo(sandbox_id)
        if as_json:
            show_json(results)
        return int(len(results) < len(sandboxes))

    return act


COMMANDS = (
    ls,
    create,
    _action("pause", "Freeze sandboxes in memory."),
    _action("suspend", "Save sandboxes to disk, with their processes, and free their resources."),
    _action("wake", "Bring paused or suspended sandboxes back."),
    _action(
        "boot", "Boot suspended or failed Firecracker sandboxes from their disks, without their processes."
    ),
    _action("rm", "Delete sandboxes."),
)
