"""`fork`, `snapshot` and `rollback`."""

from collections.abc import Sequence

import click

from spacebox.cli import progress_bars
from spacebox.cli.connection import connect, load_settings
from spacebox.cli.output import json_option, short_time, show_json, show_table
from spacebox.cli.sandboxes import opened
from spacebox.client.api import Client, Json
from spacebox.client.sandbox import pick
from spacebox.host.progress import say
from spacebox.model import limits
from spacebox.model.errors import unmet


@click.command()
@click.argument("sandbox")
@click.option(
    "-n", "--count", type=click.IntRange(1, limits.FORKS), default=1, help=f"How many, up to {limits.FORKS}."
)
@json_option
def fork(sandbox: str, count: int, as_json: bool) -> int:
    """Copy SANDBOX with its memory, processes and disk, and print the copies' ids."""
    with opened(sandbox) as box:
        results = box.act("fork", count=count)["results"]
    if as_json:
        show_json(results)
    for each in results:
        if "error" in each:
            say(each["error"]["message"])
        elif not as_json:
            click.echo(each["sandbox_id"])
    return int(any("error" in each for each in results))


class _CreatingByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        plain = not args or args[0] in (*self.commands, *ctx.help_option_names)
        return super().parse_args(ctx, args if plain else ["create", *args])


@click.group(cls=_CreatingByDefault)
def snapshot() -> None:
    """Take, list and delete snapshots. `snapshot SANDBOX` is short for `snapshot create SANDBOX`."""


def _listed(client: Client, sandbox: str | None) -> list[Json]:
    path = f"/v1/sandboxes/{client.named(sandbox).id}/snapshots" if sandbox else "/v1/snapshots"
    return [each for page in client.pages(path, {"limit": 1000}) for each in page["data"]]


@snapshot.command()
@click.argument("sandbox")
@click.option("--label", help="A name to roll back to.")
@click.option("--keep", is_flag=True, help="Let it outlive the sandbox.")
def create(sandbox: str, label: str | None, keep: bool) -> None:
    """Take a snapshot of SANDBOX and print its id, which `create --template` takes."""
    with opened(sandbox) as box:
        click.echo(box.checkpoint(label, keep=keep).id)


@snapshot.command()
@click.argument("sandbox", required=False)
@json_option
def ls(sandbox: str | None, as_json: bool) -> None:
    """List snapshots, newest first: all, or those of SANDBOX."""
    with connect(load_settings()) as connection:
        found = _listed(connection.client, sandbox)
    if as_json:
        show_json(found)
        return
    rows = (
        [each[name] for name in ("id", "label", "sandbox_id", "snapshot_type", "retention_tier")]
        + [progress_bars.size(each["size_bytes"]), short_time(each["created_at"])]
        for each in found
    )
    show_table(("ID", "LABEL", "SANDBOX", "TYPE", "RETENTION", "SIZE", "CREATED (UTC)"), rows)


def _pick(text: str, found: Sequence[Json]) -> str:
    return str(pick(text, [each | {"name": each["label"]} for each in found], "snapshot", "snap_")["id"])


@snapshot.command()
@click.argument("snapshots", nargs=-1, required=True, metavar="SNAPSHOT...")
def rm(snapshots: Sequence[str]) -> None:
    """Delete snapshots, by label or id."""
    with connect(load_settings()) as connection:
        found = _listed(connection.client, None)
        for snapshot_id in dict.fromkeys([_pick(text, found) for text in snapshots]):
            connection.client.call("DELETE", f"/v1/snapshots/{snapshot_id}")
            click.echo(snapshot_id)


@click.command()
@click.argument("sandbox")
@click.argument("name", required=False, metavar="[SNAPSHOT]")
@click.option("--no-restart", is_flag=True, help="Leave it suspended at the snapshot.")
def rollback(sandbox: str, name: str | None, no_restart: bool) -> None:
    """Put SANDBOX back to SNAPSHOT, or to its newest. What it has done since is lost."""
    with connect(load_settings()) as connection:
        box = connection.client.named(sandbox)
        found = [each for each in _listed(connection.client, box.id) if each["state"] == "ready"]
        if not found:
            raise unmet("the sandbox has no snapshot; `spacebox snapshot` takes one")
        box.rollback(chosen := _pick(name, found) if name else found[0]["id"], restart=not no_restart)
    click.echo(chosen)


COMMANDS = (fork, snapshot, rollback)
