"""Results as tables for people, or as JSON for programs."""

import json
from collections.abc import Iterable, Sequence

import click

from spacebox.host.progress import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def show_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def table_lines(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    lines = [list(header), *([printable("-" if cell is None else str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    click.echo("\n".join(table_lines(header, rows)))


def short_time(timestamp: str | None) -> str | None:
    return timestamp and timestamp[:19].replace("T", " ")
