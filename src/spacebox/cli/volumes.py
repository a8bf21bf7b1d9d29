"""`spacebox volume`."""

from collections.abc import Sequence

import click

from spacebox.cli import options, progress_bars
from spacebox.cli.connection import connect, load_settings
from spacebox.cli.output import json_option, show_json, show_table
from spacebox.client.transports import complete
from spacebox.client.volumes import AsyncVolume
from spacebox.model.limits import MIB


@click.group()
def volume() -> None:
    """Create, list and delete volumes: disks that outlive sandboxes."""


@volume.command()
@click.argument("name")
@click.option(
    "--size", default="1G", metavar="SIZE", callback=options.mib, help="MiB, or such as 10G; 1G by default."
)
@click.option("--runtime", metavar="NAME", help="The runtime of its sandboxes; else the default one.")
def create(name: str, size: int, runtime: str | None) -> None:
    """Create an empty volume, which `--volume NAME` mounts."""
    with connect(load_settings(), start=True) as connection:
        click.echo(complete(AsyncVolume.made(connection.client.link, name, size, runtime)).id)


@volume.command()
@json_option
def ls(as_json: bool) -> None:
    """List volumes, and the sandboxes that hold them."""
    with connect(load_settings(), start=True) as connection:
        found = connection.client.call("GET", "/v1/volumes")["data"]
    if as_json:
        show_json(found)
        return
    rows = (
        (
            each["name"],
            progress_bars.size(each["size_mib"] * MIB),
            each["runtime"],
            each["writer"],
            len(each["readers"]),
        )
        for each in found
    )
    show_table(("NAME", "SIZE", "RUNTIME", "WRITER", "READERS"), rows)


@volume.command()
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
def rm(names: Sequence[str]) -> None:
    """Delete volumes, with all that is on them."""
    with connect(load_settings(), start=True) as connection:
        for found in [
            complete(AsyncVolume.named(connection.client.link, name)) for name in dict.fromkeys(names)
        ]:
            complete(found.delete())
            click.echo(found.id)
