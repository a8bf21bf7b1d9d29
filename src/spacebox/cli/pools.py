"""`spacebox pool`."""

from typing import Any

import click

from spacebox.cli import options, progress_bars
from spacebox.cli.connection import connect, load_settings
from spacebox.cli.output import json_option, show_json, show_table
from spacebox.client.api import Json
from spacebox.host.progress import say
from spacebox.model import limits
from spacebox.model.fleet import LOCAL

_PATH = "/admin/api/v1/pools"


def _name(pool: Json) -> str:
    return str(pool["template"] or pool["template_digest"][:19])


def _row(pool: Json) -> list[object]:
    base = pool["base_snapshot_bytes"]
    return [
        *(_name(pool), pool["runtime"], pool["vcpu"], f"{pool['memory_mib']}M", f"{pool['disk_mib']}M"),
        *(f"{pool['ready']}/{pool['wanted']}", "demand" if pool["slots"] is None else "operator"),
        *(pool["hits"], pool["misses"], base and progress_bars.size(base)),
    ]


def _call(method: str, body: Json | None, as_json: bool) -> None:
    with connect(load_settings(), as_operator=True) as connection:
        found = connection.client.call(method, _PATH, body)
    if as_json:
        show_json(found)
        return
    header = ("TEMPLATE", "RUNTIME", "CPUS", "MEMORY", "DISK", "READY", "SIZED BY", "HITS", "MISSES", "BASE")
    if any(each.get("worker", LOCAL) != LOCAL for each in found):
        show_table(("WORKER", *header), ([each["worker"], *_row(each)] for each in found))
    else:
        show_table(header, map(_row, found))
    for each in found:
        if each["problem"]:
            say(f"{_name(each)}: {each['problem']}")


def _slots(_: click.Context, __: click.Parameter, text: str) -> int | None:
    if text.lower() == "auto":
        return None
    if not (text.isascii() and text.isdigit() and len(text) < 9 and int(text) <= limits.POOL_SLOTS):
        raise click.BadParameter(f"use a number from 0 to {limits.POOL_SLOTS}, or auto")
    return int(text)


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def pool(context: click.Context, as_json: bool) -> None:
    """Show and size the warm pools, as the operator."""
    if context.invoked_subcommand is None:
        _call("GET", None, as_json)


@pool.command()
@json_option
def ls(as_json: bool) -> None:
    """List the pools, as `spacebox pool` alone does."""
    _call("GET", None, as_json)


@pool.command("set")
@click.argument("template", metavar="NAME[:TAG|@DIGEST]")
@click.argument("slots", metavar="SLOTS|auto", callback=_slots)
@options.of_shape()
@click.option("--org", metavar="ID", help="The organization that owns the template.")
@json_option
def size(template: str, slots: int | None, as_json: bool, **given: Any) -> None:
    """Keep SLOTS sandboxes of a template and shape ready; `auto` follows demand."""
    shape = {"runtime": given["runtime"], **options.resources(given)}
    _call("PUT", {"template": template, "slots": slots, "org_id": given["org"], **shape}, as_json)
