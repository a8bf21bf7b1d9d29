"""The roles apart, and `spacebox fleet`."""

import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import click

from spacebox.cli.connection import as_root, connect, fit_settings, load_settings
from spacebox.cli.output import json_option, show_json, show_table
from spacebox.client.api import Client, Json
from spacebox.host import tasks
from spacebox.host.progress import say

_PATH = "/admin/api/v1/workers"
_STUCK_SECONDS = 15


@click.command()
@json_option
def control(as_json: bool) -> None:
    """Run a replica of control, for workers to join. It needs no root."""
    tasks.become("serve", tasks.Task.of(load_settings(), json=as_json, part="control"), privileged=False)


@click.command()
@json_option
def worker(as_json: bool) -> None:
    """Run a worker that joins SPACE_CONTROL_URL. Stopping it leaves sandboxes running."""
    tasks.become("serve", tasks.Task.of(fit_settings(), json=as_json, part="worker"))


@click.command()
def migrate() -> None:
    """Bring the database up to this version, as control does at its start."""
    as_root("migrate", load_settings(), privileged=False)
    say("the database is up to date")


@click.group()
def fleet() -> None:
    """The workers of a fleet. For the operator."""


def _call(method: str, path: str, body: Json | None = None) -> Any:
    with connect(load_settings(), as_operator=True) as connection:
        return connection.client.call(method, _PATH + path, body)


def _of(name: str) -> str:
    return f"/{quote(name, safe='')}"


def _show(workers: Sequence[Json], as_json: bool) -> None:
    if as_json:
        show_json(workers)
        return
    rows = (
        [
            *(
                each["name"],
                each["mode"] if each["reachable"] else f"unreachable, {each['mode']}",
                each["version"],
            ),
            *(",".join(each["runtimes"]), each["sandboxes"], each["volumes"]),
            *(f"{each['promised_mib']}/{each['most_mib']}M", each["address"]),
        ]
        for each in workers
    )
    show_table(("NAME", "STATE", "VERSION", "RUNTIMES", "SANDBOXES", "VOLUMES", "MEMORY", "ADDRESS"), rows)


@fleet.command("ls")
@json_option
def list_workers(as_json: bool) -> None:
    """List the workers."""
    _show(_call("GET", ""), as_json)


@fleet.command()
@click.option("--expires-in", default="15m", help="How long it lasts, up to 24h.")
@click.option("--uses", type=int, default=1, help="How many workers can join with it.")
@json_option
def token(expires_in: str, uses: int, as_json: bool) -> None:
    """Make a token for a worker's SPACE_JOIN_TOKEN."""
    made = _call("POST", ":token", {"expires_in": expires_in, "uses": uses})
    show_json(made) if as_json else click.echo(made["token"])


def _mode(verb: str, description: str) -> None:
    @fleet.command(verb, help=description)
    @click.argument("names", nargs=-1, required=True, metavar="WORKER...")
    @json_option
    def command(names: Sequence[str], as_json: bool) -> None:
        _show([_call("POST", f"{_of(name)}:{verb}") for name in names], as_json)


_mode("cordon", "Keep new sandboxes off workers.")
_mode("uncordon", "End a cordon or a drain.")


def _await_drain(client: Client, name: str) -> Json:
    left, since = None, time.monotonic()
    while (found := client.call("GET", _PATH + _of(name)))["sandboxes"] or found["snapshots"]:
        if left != (left := (found["sandboxes"], found["snapshots"])):
            since = time.monotonic()
            say(f"{name} still has {left[0]} sandboxes, and {left[1]} checkpoints that are not stored")
        if found["mode"] != "draining" or not found["reachable"]:
            raise click.ClickException(f"{name} is {found['mode'] if found['reachable'] else 'unreachable'}")
        if time.monotonic() - since > _STUCK_SECONDS:
            since = float("inf")
            say("a sandbox stays while no other worker can take it, or the blob store is away")
        time.sleep(0.25)
    drained: Json = found
    return drained


@fleet.command()
@click.argument("name", metavar="WORKER")
@click.option("--no-wait", is_flag=True, help="Return at once.")
@json_option
def drain(name: str, no_wait: bool, as_json: bool) -> None:
    """Cordon a worker, and move its sandboxes with their processes. Those with volumes are suspended."""
    with connect(load_settings(), as_operator=True) as connection:
        found = connection.client.call("POST", f"{_PATH}{_of(name)}:drain")
        _show([found := found if no_wait else _await_drain(connection.client, name)], as_json)
    if found["volumes"]:
        say(f"{found['volumes']} volumes stay on {name}; their sandboxes wake once it is uncordoned")


@fleet.command("rm")
@click.argument("name", metavar="WORKER")
@click.option("--force", is_flag=True, help="For an unreachable one: give up all that it alone has.")
def remove(name: str, force: bool) -> None:
    """Remove a worker from the fleet."""
    _call("DELETE", _of(name) + "?force=true" * force)


COMMANDS = (control, worker, migrate, fleet)
