"""`spacebox bench`."""

import glob
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import click

from spacebox.cli import bench_report
from spacebox.cli.connection import as_root, fit_settings
from spacebox.cli.output import json_option, show_json
from spacebox.host.progress import say
from spacebox.model.built_ins import INTERPRETER

PARTS = (
    "lifecycles",
    "used",
    "arrivals",
    "idle",
    "throughput",
    "egress",
    "files",
    "e2b",
    "scaling",
    "oversight",
    "stores",
)
# The Python and the C library of the seed template.
_FOR_SEED = ("--python-version=3.13", "--platform=manylinux_2_28_x86_64", "--platform=manylinux2014_x86_64")


def _count(name: str, usual: int, most: int, meaning: str) -> Callable[[Any], Any]:
    return click.option(name, type=click.IntRange(1, most), default=usual, help=f"{meaning}, up to {most}.")


def _fetch(name: str, verb: Sequence[str], folder: str, without: str) -> str | None:
    """Here, since the benchmark itself has no network."""
    say(f"fetching {name} with pip")
    pip = [sys.executable, "-m", "pip", *verb, folder, "-q", "--only-binary=:all:", "--retries=1", name]
    if subprocess.run(pip, stdout=sys.stderr).returncode:
        say(f"pip has failed, so {without}")
        return None
    return folder


def _find_postgresql() -> str | None:
    if found := shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None):
        return os.path.dirname(os.path.realpath(found))
    say("there is no initdb, so the part stores is left out; --postgresql names its folder")
    return None


@click.command()
@click.option(
    "--runtime",
    type=click.Choice(["firecracker", "fc", "gvisor", "gv"]),
    help="The runtime to measure. Else the one that a sandbox gets by default.",
)
@click.option("--only", type=click.Choice(PARTS), multiple=True, help="Run this part; may be repeated.")
@_count("--lifecycles", 20, 1000, "How many sandboxes to time in turn")
@_count("--arrivals", 100, 1000, "Creates in sequence, staggered, and in a burst")
@_count("--at-once", 200, 1000, "How many to leave idle together")
@_count("--tasks", 5000, 1_000_000, "Rounds of create, command and delete")
@_count("--used-files", 20000, 50000, "Files in the used sandbox")
@click.option("--no-pandas", is_flag=True, help="Do not fetch pandas for the used sandbox.")
@_count("--downloads", 9, 1000, "How many to time each way through the gateway")
@_count("--download-mib", 256, 65536, "Their size")
@_count("--transfers", 3, 1000, "How many to time each way, and rounds on the used sandbox")
@_count("--transfer-mib", 1024, 65536, "A large file's size")
@_count("--files", 10000, 50000, "Small files in a directory")
@click.option(
    "--e2b-sdk",
    "sdk",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    help="A folder that `pip install --target` has put `e2b` in. Else the newest is fetched.",
)
@_count("--stored", 100_000, 10_000_000, "Sandboxes in the full database")
@click.option(
    "--postgresql",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    help="The folder with PostgreSQL's `initdb`. Else it is looked for.",
)
@json_option
def bench(
    runtime: str | None,
    only: Sequence[str],
    no_pandas: bool,
    sdk: str | None,
    postgresql: str | None,
    as_json: bool,
    **counts: int,
) -> None:
    """Time sandboxes, egress and transfers through the public API, beside baselines.

    On two cores it takes half an hour or more, a third of it for the throughput.
    """
    settings = fit_settings()
    with tempfile.TemporaryDirectory(prefix="spacebox-") as folder:
        wheels, templates = None, []
        if "used" in (only := only or PARTS) and not no_pandas:
            download = ("download", *_FOR_SEED, "--dest")
            wheels = _fetch("pandas", download, f"{folder}/wheels", "the used sandbox has only its files")
        if "e2b" in only:
            sdk = sdk or _fetch("e2b", ("install", "--target"), f"{folder}/sdk", "the part e2b is left out")
            templates = [INTERPRETER] if sdk else []
        if "stores" in only:
            postgresql = postgresql or _find_postgresql()
        fetched: dict[str, Any] = {
            "wheels": wheels,
            "sdk": sdk,
            "postgresql": postgresql,
            "templates": templates,
        }
        report = json.loads(as_root("bench", settings, runtime=runtime, counts=counts, only=only, **fetched))
    (show_json if as_json else bench_report.show)(report)
