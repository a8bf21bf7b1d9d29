"""`spacebox webhook`."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import click

from spacebox.cli.connection import connect, load_settings
from spacebox.cli.output import json_option, short_time, show_json, show_table
from spacebox.client.api import Client
from spacebox.client.sandbox import pick
from spacebox.host.progress import say
from spacebox.model import limits
from spacebox.model.errors import unmet
from spacebox.model.webhooks import SUBSCRIBABLE

_PATH = "/v1/webhooks"


@contextmanager
def _named(text: str) -> Iterator[tuple[Client, str]]:
    with connect(load_settings()) as connection:
        known = [each | {"name": each["url"]} for each in connection.client.call("GET", _PATH)["data"]]
        yield connection.client, f"{_PATH}/{pick(text, known, 'webhook', 'hook_')['id']}"


@click.group()
def webhook() -> None:
    """Have approvals, exits and changes of state posted to a URL. WEBHOOK is that, an id or its start."""


@webhook.command()
@click.argument("url")
@click.option(
    "--event",
    "events",
    multiple=True,
    type=click.Choice(list(map(str, SUBSCRIBABLE))),
    help="Only this; may be repeated.",
)
@json_option
def add(url: str, events: Sequence[str], as_json: bool) -> None:
    """Create a webhook, and print the secret that signs its messages, this once."""
    with connect(load_settings()) as connection:
        made = connection.client.call(
            "POST", _PATH, {"url": url.strip(), "events": list(events or SUBSCRIBABLE)}
        )
    if as_json:
        show_json(made)
    else:
        say(f"made the webhook {made['id']}; its secret cannot be shown again")
        click.echo(made["secret"])


@webhook.command()
@json_option
def ls(as_json: bool) -> None:
    """List the webhooks."""
    with connect(load_settings()) as connection:
        found = connection.client.call("GET", _PATH)["data"]
    if as_json:
        show_json(found)
    else:
        show_table(
            ("ID", "URL", "EVENTS"), ((each["id"], each["url"], ",".join(each["events"])) for each in found)
        )


@webhook.command()
@click.argument("which", metavar="WEBHOOK")
def rm(which: str) -> None:
    """Delete a webhook."""
    with _named(which) as (client, path):
        client.call("DELETE", path)
    click.echo(path.rpartition("/")[2])


@webhook.command()
@click.argument("which", metavar="WEBHOOK")
def test(which: str) -> None:
    """Send it a message, print that one's id, and fail unless the first attempt arrives."""
    with _named(which) as (client, path):
        click.echo((sent := client.call("POST", f"{path}:test"))["id"])
        deadline = time.monotonic() + 3 * limits.WEBHOOK_SECONDS
        while not sent["attempts"] and time.monotonic() < deadline:
            time.sleep(0.1)
            latest = client.call("GET", f"{path}/deliveries")["data"]
            sent = next((each for each in latest if each["id"] == sent["id"]), sent)
    if sent["state"] != "delivered":
        raise unmet(
            f"it has not arrived: {sent['status'] or sent['error'] or 'it is still waiting its turn'}"
        )


@webhook.command()
@click.argument("which", metavar="WEBHOOK")
@json_option
def log(which: str, as_json: bool) -> None:
    """List its latest 100 messages, and what came of each."""
    with _named(which) as (client, path):
        found = client.call("GET", f"{path}/deliveries")["data"]
    if as_json:
        show_json(found)
        return
    show_table(
        ("ID", "TIME (UTC)", "TYPE", "STATE", "ATTEMPTS", "LAST ANSWER"),
        (
            (
                m["id"],
                short_time(m["created_at"]),
                m["type"],
                m["state"],
                m["attempts"],
                m["status"] or m["error"],
            )
            for m in found
        ),
    )
