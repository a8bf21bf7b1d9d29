"""`spacebox audit`."""

import difflib
from datetime import timedelta

import click

from spacebox.cli import options
from spacebox.cli.connection import connect, load_settings
from spacebox.cli.output import json_option, short_time, show_json, show_table
from spacebox.client.api import Client, Json
from spacebox.client.transports import complete
from spacebox.host.progress import say
from spacebox.model import limits, times
from spacebox.model.errors import excerpt

_PATH = "/v1/audit-events"
_DETAILS_WIDTH = 100


def _row(entry: Json) -> list[object]:
    actor = entry["actor"]
    who = " ".join(filter(None, (actor["email"], f"({actor['credential_name'] or actor['kind']})")))
    details = " ".join(
        f"{name}={value}" for name, value in entry["details"].items() if not name.endswith("_id")
    )
    action = entry["action"] + (f" (failed: {entry['status']})" if entry["status"] else "")
    return [short_time(entry["time"]), who, action, entry["sandbox_id"], details[:_DETAILS_WIDTH] or None]


async def _export(client: Client, query: Json) -> None:
    async with client.link.stream("GET", f"{_PATH}:export", params=query) as response:
        async for chunk in client.link.transport.chunks(response):
            click.echo(chunk, nl=False)


@click.command()
@click.option("--sandbox", metavar="SANDBOX", help="Only what concerns it. A deleted one takes its full id.")
@click.option("--action", metavar="NAME", help="Only this one, such as createCommand.")
@options.of_duration("--since", "Only as far back as this.")
@click.option("--operator", is_flag=True, help="Of all organizations.")
@click.option(
    "-n", "--limit", type=click.IntRange(1, limits.PAGE_ITEMS), default=50, help="How many to list."
)
@click.option("--export", is_flag=True, help="Print all of them, one in JSON on each line.")
@json_option
def audit(
    sandbox: str | None,
    action: str | None,
    since: str | None,
    operator: bool,
    limit: int,
    export: bool,
    as_json: bool,
) -> None:
    """List who did what lately, oldest first."""
    back = since and timedelta(seconds=min(float(times.parse_duration(since, "it")), times.now().timestamp()))
    with connect(load_settings(), start=True, as_operator=operator) as connection:
        client = connection.client
        given = {
            "sandbox_id": sandbox and client.named(sandbox).id,
            "action": action,
            "since": back and times.timestamp(times.now() - back),
        }
        query = {name: value for name, value in given.items() if value}
        if export:
            complete(_export(client, query))
            return
        found = client.call("GET", _PATH, params=query | {"limit": limit})["data"][::-1]
        if action and not found:
            recent = client.call("GET", _PATH, params={"limit": limits.PAGE_ITEMS})["data"]
            near = difflib.get_close_matches(action, {each["action"] for each in recent} - {action}, 1, 0.8)
            say(
                f"no entry has the action {excerpt(action)}"
                + "".join(f"; did you mean {each}?" for each in near)
            )
    if as_json:
        show_json(found)
    else:
        show_table(("TIME (UTC)", "WHO", "ACTION", "SANDBOX", "DETAILS"), map(_row, found))
