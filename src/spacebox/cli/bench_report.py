"""The tables of `spacebox bench`."""

from collections.abc import Iterable

import click

from spacebox.cli.output import show_table
from spacebox.client.api import Json

_MOST_IDLE_MIB = 40
_MOST_IDLE_PERCENT = 10


def _against(target: float | None, figure: float | None, *, least: bool = False) -> str | None:
    if target is None or figure is None:
        return None
    met = figure >= target if least else figure <= target
    return f"{'>=' if least else '<='} {target} {'met' if met else 'MISSED'}"


def _tenths(summary: Json, *names: str) -> list[str | None]:
    return [None if summary[name] is None else f"{summary[name]:.1f}" for name in names]


def _beside_baseline(row: Json) -> list[object]:
    if "added" in row:
        outcome = f"{row['added']:+.2f} ms", _against(row["target"], row["added"])
    else:
        ratio = "" if row["ratio"] is None else f"x {row['ratio']:.2f}"
        outcome = ratio, _against(row["target"], row["ratio"], least=row["unit"] == "MiB/s")
    figures = (text for side in ("spacebox", "baseline") for text in _tenths(row[side], "median", "p95"))
    return [f"{row['name']} ({row['unit']})", row["spacebox"]["count"], *figures, *outcome]


def _table(title: str, rows: Iterable[Json]) -> None:
    click.echo()
    header = (title, "N", "MEDIAN", "P95", "BASE MEDIAN", "BASE P95", "AGAINST IT", "TARGET")
    show_table(header, map(_beside_baseline, rows))


def _listed(figures: Json) -> str:
    return ", ".join(f"{name} {value}" for name, value in figures.items())


def _arrivals(part: Json) -> None:
    rows = (
        [
            f"{each['name']}: {kind}",
            each[kind]["count"],
            *_tenths(each[kind], "median", "p95", "p99"),
            failures,
        ]
        for each in part["patterns"]
        for kind, failures in (("all", each["failures"]), ("hits", None), ("misses", None))
    )
    click.echo()
    show_table(
        (f"TO THE FIRST RESULT, {part['slots']} SLOTS (ms)", "N", "MEDIAN", "P95", "P99", "FAILED"), rows
    )
    _table("AGAINST AS MANY BARE RESTORES", [part["burst"]])
    if failed := part["patterns"][-1]["failures"]:
        click.echo(f"{failed} of the burst failed, so its target is MISSED whatever the time")


def _idle(part: Json, targets: bool) -> None:
    _table("IDLE", part["measures"])
    verdict = "met" if part["answered"] == part["asked"] else "MISSED"
    click.echo(f"{part['answered']} of {part['asked']} sandboxes ran at once and answered: {verdict}")
    for text, figure, most in (
        ("MiB for each", part["mib"], _MOST_IDLE_MIB),
        ("% of a core for all of them and the server", part["percent_of_a_core"], _MOST_IDLE_PERCENT),
    ):
        click.echo(f"{figure} {text}" + (f": {_against(most, figure)}" if targets else ""))


def _throughput(part: Json) -> None:
    click.echo(
        f"\n{part['per_second']} tasks a second over {part['tasks']}, from {part['clients']} clients, "
        f"with {part['failures']} failed and the CPUs {part['host_busy_percent']}% busy\n"
        f"CPU for each (ms): {_listed(part['cpu_milliseconds_per_task'])}"
    )


def show(report: Json) -> None:
    click.echo(", ".join(f"{name}: {value}" for name, value in report["host"].items()))
    if "measures" in report:
        _table("AGAINST THE BARE RUNTIME", report["measures"])
        for path, phases in report["phases"].items():
            click.echo(f"in the server, on the path {path} (ms): {_listed(phases)}")
    if used := report.get("used"):
        _table(f"WITH {used['files']} FILES{' AND PANDAS' * used['pandas']}, AGAINST NONE", used["measures"])
    if "arrivals" in report:
        _arrivals(report["arrivals"])
    if "at_once" in report:
        _idle(report["at_once"], report["runtime"] == "gvisor")
    if "throughput" in report:
        _throughput(report["throughput"])
    if "egress" in report:
        _table("THROUGH THE GATEWAY", report["egress"])
    if "transfers" in report:
        _table("FILES", report["transfers"])
        click.echo(f"meanwhile the server's memory grew by at most {report['server_memory_growth_mib']} MiB")
    if e2b := report.get("e2b"):
        _table(f"E2B'S SDK {e2b['sdk']} AGAINST OURS, A WARM KERNEL AGAINST NONE", e2b["measures"])
    if "scaling" in report:
        _table("AGAINST A TENTH AS MANY", report["scaling"])
    if "oversight" in report:
        _table("WITH AUDIT, LOGS, METRICS AND TRACES, AGAINST WITHOUT", report["oversight"])
    if "stores" in report:
        _table("POSTGRESQL AGAINST SQLITE, A FULL DATABASE AGAINST AN EMPTY ONE", report["stores"])
