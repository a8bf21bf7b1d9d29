"""Commands that list, make and change sandboxes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from spacebox.cli import network_options, options
from spacebox.cli.connection import connect, load_settings
from spacebox.cli.output import json_option, short_time, show_json, show_table
from spacebox.client.api import Client, Json
from spacebox.client.sync import Sandbox
from spacebox.host.progress import say
from spacebox.model.errors import SpaceError
from spacebox.model.fleet import LOCAL


@contextmanager
def opened(text: str) -> Iterator[Sandbox]:
    with connect(load_settings()) as connection:
        yield connection.client.named(text)


def create_from_options(client: Client, request: Json, given: Json) -> Sandbox:
    """`given` has the options on the network, some of which take the server to become part of a request."""
    if (policy := network_options.policy_document(client, given)) is not None:
        request = request | {"network_policy": policy}
    return client.create(request, network_options.profiles_header(given))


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
    in_fleet = any(each.get("worker") not in (None, LOCAL) for each in found)
    show_table(
        ("ID", "NAME", "STATE", "TEMPLATE", "RUNTIME", "CREATED (UTC)", *["WORKER"] * in_fleet),
        (
            (
                *(each["id"], each["name"]),
                each["state"]
                + " (unreachable)" * each.get("unreachable", False)
                + (f" ({each['failure']['reason']})" if each["failure"] else ""),
                *(each["template"] or each["image"], each["runtime"], short_time(each["created_at"])),
                *[each.get("worker")] * in_fleet,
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
@options.of_duration("--idle-timeout", "Act after this long unused.")
@click.option(
    "--idle-action", type=click.Choice(["suspend", "delete"]), help="What to do then; suspend by default."
)
@options.of_duration("--max-lifetime", "Delete it this long after its start, whatever it does.")
@options.of_duration("--suspended-retention", "Delete it after this long suspended or stopped.")
@options.of_duration("--checkpoint-every", "Take a snapshot this often.")
@json_option
def create(as_json: bool, **given: Any) -> None:
    """Create a sandbox and print its id.

    It reaches nothing outside but what its template's policy allows. The options on the network replace that
    policy.
    """
    settings = load_settings()
    request = options.sandbox_request(settings, given)
    lifetime = ("idle_timeout", "idle_action", "max_lifetime", "suspended_retention", "checkpoint_every")
    request |= {name: given[name] for name in ("metadata", *lifetime)}
    with connect(settings) as connection:
        box = create_from_options(connection.client, request, given)
        if as_json:
            show_json(box.info())
        else:
            click.echo(box.id)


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
                    box = client.named(text)
                    result = (
                        client.perform("DELETE", f"/v1/sandboxes/{box.id}") if name == "rm" else box.act(name)
                    )
                except SpaceError as error:
                    say(error.message if len(sandboxes) == 1 else f"{text}: {error.message}")
                    continue
                if result["controller_response"].get("disk_kept") is False:
                    say(f"the agent of {box.id} did not answer, so its disk is lost")
                results.append({"id": box.id, "state": result["state"]})
                if not as_json:
                    click.echo(box.id)
        if as_json:
            show_json(results)
        return int(len(results) < len(sandboxes))

    return act


@click.command()
@click.argument("sandbox")
@json_option
def stats(sandbox: str, as_json: bool) -> None:
    """Show what SANDBOX uses."""
    with opened(sandbox) as box:
        found = box.stats()
    if as_json:
        show_json(found)
    else:
        show_table(("MEASURE", "VALUE"), found.items())


@click.command()
@click.argument("sandbox")
@click.argument("abilities", nargs=-1, required=True, type=click.Choice(["commands", "files", "ports"]))
@options.of_duration("--expires-in", "Its lifetime: 15m, or up to 24h.")
def token(sandbox: str, abilities: Sequence[Any], expires_in: str | None) -> None:
    """Print a token for SANDBOX alone, which cannot change its policy."""
    with opened(sandbox) as box:
        click.echo(box.token(*abilities, expires_in=expires_in or "15m"))


COMMANDS = (
    ls,
    create,
    stats,
    token,
    _action("stop", "End sandboxes' processes in good order, and keep their disks."),
    _action("kill", "Stop sandboxes without asking their processes first."),
    _action("start", "Boot stopped sandboxes on their disks."),
    _action("pause", "Freeze sandboxes in memory."),
    _action("suspend", "Save sandboxes to disk, with their processes, and free their resources."),
    _action("wake", "Bring paused or suspended sandboxes back."),
    _action(
        "boot", "Boot suspended or failed Firecracker sandboxes from their disks, without their processes."
    ),
    _action(
        "recover", "Give up unreachable or failed sandboxes' instances, and wake their last stored snapshots."
    ),
    _action("rm", "Delete sandboxes."),
)
