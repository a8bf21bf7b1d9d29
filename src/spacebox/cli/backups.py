"""`spacebox backup` and `restore`."""

import json
import os
import tempfile
from contextlib import nullcontext
from pathlib import Path

import click

from spacebox.cli.connection import as_root, load_settings, start_server
from spacebox.cli.output import json_option, show_json
from spacebox.host import files
from spacebox.host.home import Home
from spacebox.host.progress import say
from spacebox.model.errors import unmet


def _report(done: str, result: bytes, as_json: bool) -> None:
    counts = json.loads(result)
    if as_json:
        show_json(counts)
    else:
        say(
            f"{done}: the database, the keys, and "
            + ", ".join(f"{kind}s: {count}" for kind, count in counts.items())
        )


def _needs_root(home: Home) -> bool:
    """A control that runs as this user has files that are this user's."""
    return not home.control.exists() or home.control.stat().st_uid != os.geteuid()


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--live", is_flag=True, help="Go on though sandboxes run. Their memory and disks are left out.")
@json_option
def backup(file: Path, live: bool, as_json: bool) -> None:
    """Write the whole installation to a file. It holds every key and secret."""
    settings, file = load_settings(), file.absolute()
    home = Home(settings.home)
    if not home.credentials.exists():
        raise unmet(f"no control has run in {home.root}; make the backup in the home of one")
    if not file.parent.is_dir():
        raise unmet(f"there is no folder {file.parent}")
    apart = home.apart.exists()
    # A `serve` has its snapshots with its worker, which must run. Its start would migrate the database.
    as_root("check-revision", settings, privileged=_needs_root(home))
    with (
        nullcontext() if apart else start_server(settings),
        tempfile.TemporaryDirectory(dir=file.parent) as folder,
    ):
        (partial := Path(folder, "backup")).touch(0o600)
        result = as_root(
            "backup", settings, privileged=_needs_root(home), path=str(partial), live=live, apart=apart
        )
        partial.rename(file)
        files.sync(file.parent)
    _report(f"{file} has", result, as_json)


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, resolve_path=True))
@json_option
def restore(file: str, as_json: bool) -> None:
    """Fill a new home, and the database and blob store that the settings name, from a backup."""
    settings = load_settings()
    home = Home(settings.home)
    privileged = not (settings.database_url and settings.blob_url)
    _report("restored", as_root("restore", settings, privileged=privileged, path=file), as_json)
    if settings.database_url and not settings.master_key:
        say(f"further replicas need SPACE_MASTER_KEY: the bytes of {home.master_key}, in hex")


COMMANDS = (backup, restore)
