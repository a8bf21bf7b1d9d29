"""`spacebox egress`: what a sandbox has tried to reach."""

import json
import signal

import click

from spacebox.cli.connection import connect, load_settings
from spacebox.cli.denials import place_of
from spacebox.cli.output import json_option, short_time, show_json, show_table
from spacebox.client import egress as record
from spacebox.client.api import Client, Json
from spacebox.host.progress import printable, say

_HEADER = ("TIME (UTC)", "DECISION", "KIND", "DESTINATION", "ADDRESS", "REASON", "SENT", "RECEIVED", "DETAIL")
_WIDTHS = (19, 8, 14, 32, 15, 18, 8, 8, 0)


def _row(event: Json) -> list[object]:
    details = [
        " ".join(str(event[name]) for name in ("method", "path", "status") if event[name]),
        event["rule"] and f"rule: {event['rule']}",
        event["credential_rules"] and f"secret by: {', '.join(event['credential_rules'])}",
        event["error"] and f"error: {event['error']}",
    ]
    return [
        *(short_time(event["time"]), event["decision"], event["kind"], place_of(event), event["address"]),
        *(event["reason"], event["bytes_sent"], event["bytes_received"], "; ".join(filter(None, details))),
    ]


def _show_line(row: list[object]) -> None:
    """The widths are fixed, since the rows to come are not known."""
    cells = (printable("-" if cell is None else str(cell)) for cell in row)
    click.echo("  ".join(cell.ljust(width) for cell, width in zip(cells, _WIDTHS, strict=True)).rstrip())


def _say_dropped(count: int) -> None:
    if count:
        say(f"the record is bounded, and has dropped {count} event{'s' * (count != 1)}")


def _follow(client: Client, sandbox_id: str, denied: bool, as_json: bool) -> None:
    _say_dropped(before := record.dropped(client, sandbox_id))
    if not as_json:
        _show_line(list(_HEADER))
    try:
        for event in record.follow(client, sandbox_id, denied=denied):
            if as_json:
                click.echo(json.dumps(event))
            else:
                _show_line(_row(event))
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        _say_dropped(record.dropped(client, sandbox_id) - before)
        raise
    _say_dropped(record.dropped(client, sandbox_id) - before)


@click.command()
@click.argument("sandbox")
@click.option("--denied", is_flag=True, help="Only what was denied.")
@click.option("-f", "--follow", is_flag=True, help="Go on until the sandbox is deleted.")
@json_option
def egress(sandbox: str, denied: bool, follow: bool, as_json: bool) -> None:
    """List the look-ups, connections and requests of SANDBOX, oldest first.

    A deleted sandbox is found by its full id. With --follow, --json prints one event a line.
    """
    with connect(load_settings(), start=not follow) as connection:
        client = connection.client
        sandbox_id = client.named(sandbox).id
        if follow:
            _follow(client, sandbox_id, denied, as_json)
            return
        events, dropped = record.events(client, sandbox_id, denied=denied)
    if as_json:
        show_json({"events": events, "dropped": dropped})
    else:
        show_table(_HEADER, map(_row, events))
        _say_dropped(dropped)
