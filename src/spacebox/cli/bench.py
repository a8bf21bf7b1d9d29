"""`spacebox bench`."""

import json

import click

from spacebox.cli.connection import as_root, fit_settings
from spacebox.cli.output import json_option, show_json, show_table
from spacebox.client.api import Json


def _figures(row: Json, other: str) -> list[object]:
    sides = (f"{row[side][figure]:.1f}" for side in ("spacebox", other) for figure in ("median", "p95"))
    return [f"{row['name']} ({row['unit']})", row["spacebox"]["count"], *sides]


def _against(target: float | None, figure: float | None, *, least: bool = False) -> str | None:
    if target is None or figure is None:
        return None
    met = figure >= target if least else figure <= target
    return f"{'>=' if least else '<='} {target} {'met' if met else 'MISSED'}"


def _of_lifecycle(row: Json) -> list[object]:
    ratio = row["ratio"]
    return [*_figures(row, "bare"), ratio and f"{ratio:.2f}", _against(row["target"], ratio)]


def _beside_baseline(row: Json) -> list[object]:
    if "ratio" in row:
        outcome = f"x {row['ratio']:.2f}", _against(row["target"], row["ratio"], least=row["unit"] == "MiB/s")
    else:
        outcome = f"{row['added']:+.2f} ms", _against(row["target"], row["added"])
    return [*_figures(row, "baseline"), *outcome]


@click.command()
@click.option(
    "--runtime",
    type=click.Choice(["firecracker", "fc", "gvisor", "gv"]),
    help="The runtime to measure. Else the one that a sandbox gets by default.",
)
@click.option(
    "--lifecycles",
    type=click.IntRange(1, 1000),
    default=20,
    help="How many sandboxes to time in turn, up to 1000.",
)
@click.option(
    "--at-once", type=click.IntRange(1, 1000), default=50, help="How many to run together, up to 1000."
)
@click.option(
    "--downloads", type=click.IntRange(1, 1000), default=9, help="How many to time each way, up to 1000."
)
@click.option("--download-mib", type=click.IntRange(1, 65536), default=256, help="Their size, up to 65536.")
@click.option(
    "--transfers", type=click.IntRange(1, 1000), default=3, help="How many to time each way, up to 1000."
)
@click.option(
    "--transfer-mib", type=click.IntRange(1, 65536), default=1024, help="A large file's size, up to 65536."
)
@click.option(
    "--files", type=click.IntRange(1, 50000), default=10000, help="Small files in a directory, up to 50000."
)
@json_option
def bench(runtime: str | None, as_json: bool, **counts: int) -> None:
    """Time sandboxes, egress and transfers through the public API, beside baselines. Takes minutes."""
    report = json.loads(as_root("bench", fit_settings(), runtime=runtime, counts=counts))
    if as_json:
        show_json(report)
        return
    click.echo(", ".join(f"{name}: {value}" for name, value in report["host"].items()) + "\n")
    header = ("MEASURE", "N", "MEDIAN", "P95", "BARE MEDIAN", "BARE P95", "RATIO", "TARGET")
    show_table(header, map(_of_lifecycle, report["measures"]))
    crowd = report["at_once"]
    click.echo(f"\n{crowd['answered']} of {crowd['asked']} sandboxes ran at once and answered\n")
    header = ("THROUGH THE GATEWAY", "N", "MEDIAN", "P95", "BASE MEDIAN", "BASE P95", "AGAINST IT", "TARGET")
    show_table(header, map(_beside_baseline, report["egress"]))
    click.echo()
    show_table(("FILES", *header[1:]), map(_beside_baseline, report["transfers"]))
    click.echo(f"\nmeanwhile the server's memory grew by at most {report['server_memory_growth_mib']} MiB")
