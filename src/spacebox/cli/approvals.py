"""`spacebox approvals`."""

from collections.abc import Callable

import click

from spacebox.cli.connection import connect, load_settings
from spacebox.cli.output import json_option, short_time, show_json, show_table
from spacebox.client.api import Client, Json
from spacebox.client.sandbox import pick
from spacebox.host.progress import printable
from spacebox.model.egress.addresses import with_port

_PATH = "/v1/approvals"


def _listed(client: Client, **query: str | None) -> list[Json]:
    given = {name: value for name, value in query.items() if value}
    return [each for page in client.pages(_PATH, given) for each in page["data"]]


def _subject(approval: Json) -> str:
    place = with_port(approval["host"], approval["port"])
    if not approval["method"]:
        return f"a connection to {place}"
    return f"{approval['method']} {place}{approval['path']}" + (
        f"?{approval['query']}" if approval["query"] else ""
    )


def _outcome(approval: Json) -> str:
    by = f" by {approval['decided_by']}" if approval["decided_by"] else ""
    return str(approval["state"] + " for good" * approval["always"] + by)


@click.group(invoke_without_command=True)
@click.option("--all", "ended", is_flag=True, help="Also those that have ended.")
@click.option("--sandbox", metavar="SANDBOX", help="Only this one's.")
@json_option
@click.pass_context
def approvals(context: click.Context, ended: bool, sandbox: str | None, as_json: bool) -> None:
    """List what sandboxes are waiting for a person to decide, newest first."""
    if context.invoked_subcommand:
        return
    with connect(load_settings()) as connection:
        sandbox_id = sandbox and connection.client.named(sandbox).id
        found = _listed(connection.client, state=None if ended else "pending", sandbox_id=sandbox_id)
    if as_json:
        show_json(found)
        return
    show_table(
        ("ID", "SANDBOX", "STATE", "DEADLINE (UTC)", "WANTS"),
        (
            (each["id"], each["sandbox_id"], _outcome(each), short_time(each["expires_at"]), _subject(each))
            for each in found
        ),
    )


def _deciding(verb: str) -> Callable[..., None]:
    @click.argument("approval")
    @click.option("--always", is_flag=True, help="Also for the sandbox's later flows that are the same.")
    @json_option
    def decide(approval: str, always: bool, as_json: bool) -> None:
        with connect(load_settings()) as connection:
            known = [{"id": each["id"], "name": None} for each in _listed(connection.client)]
            path = f"{_PATH}/{pick(approval, known, 'approval', 'apr_')['id']}:{verb}"
            decided = connection.client.call("POST", path, {"always": always}, repeatable=True)
        if as_json:
            show_json(decided)
        else:
            click.echo(printable(f"{_outcome(decided)}: {_subject(decided)}"))

    return decide


approvals.command("allow", help="Let APPROVAL, an id or its start, go on.")(_deciding("allow"))
approvals.command("deny", help="Refuse APPROVAL, an id or its start.")(_deciding("deny"))
