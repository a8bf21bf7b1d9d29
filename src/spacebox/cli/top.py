"""`spacebox top`."""

import os
import select
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import click

from spacebox.cli.connection import connect, load_settings
from spacebox.cli.output import json_option, show_json, table_lines
from spacebox.cli.progress_bars import size
from spacebox.client.api import Client, Json
from spacebox.host.progress import printable
from spacebox.model.errors import SpaceError

_REFRESH_SECONDS = 2
_ORDERS: dict[str, Callable[[Json], float]] = {
    "cpu": lambda sample: sample["cpu_share"] * sample["cpus"],
    "memory": lambda sample: sample["memory_bytes"],
    "disk": lambda sample: sample["disk_bytes"],
}
_KEYS = {name[0]: name for name in _ORDERS}


def _usage(client: Client, order: str) -> list[Json]:
    found = client.call("GET", "/v1/usage")["data"]
    return sorted(found, key=lambda each: -_ORDERS[order](each["sample"]) if each["sample"] else 1)


def _row(each: Json) -> list[object]:
    figures: list[str | None] = [None] * 3
    if sample := each["sample"]:
        memory = f"{size(sample['memory_bytes'])} / {size(each['memory_limit_bytes'])}"
        figures = [f"{100 * _ORDERS['cpu'](sample):.0f}%", memory, size(sample["disk_bytes"])]
    state = "unreachable" if each["unreachable"] else each["state"]
    return [each["name"] or each["id"], state, *figures, each["template"], each["worker"]]


def _screen(client: Client, order: str) -> list[str]:
    summary = client.call("GET", "/v1/overview")
    states = ", ".join(f"{count} {state}" for state, count in sorted(summary["sandboxes"].items()))
    starts = summary["starts"]
    count = starts["pool"] + starts["snapshot"] + starts["cold"]
    speed = f", {starts['pool']} from a pool, median {starts['median_ms']:.0f} ms" if count else ""
    waiting = len(client.call("GET", "/v1/approvals?state=pending&limit=1000")["data"])
    header = ("SANDBOX", "STATE", "CPU", "MEMORY", "DISK", "TEMPLATE", "WORKER")
    return [
        f"Sandboxes: {states or 'none'}",
        f"Creates in the last hour: {count}{speed}. Pending approvals: {waiting}",
        "",
        *table_lines(header, map(_row, _usage(client, order))),
    ]


@contextmanager
def _whole_screen() -> Iterator[None]:
    import termios
    import tty

    with ExitStack() as stack:
        stack.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
        stack.callback(click.echo, "\x1b[?25h\x1b[?1049l", nl=False)
        tty.setcbreak(0)
        click.echo("\x1b[?1049h\x1b[?25l", nl=False)
        yield


def _follow(client: Client, order: str) -> None:
    key = ""
    while key != "q":
        order = _KEYS.get(key, order)
        try:
            lines = _screen(client, order)
        except SpaceError as error:
            lines = [printable(error.message)]
        columns, rows = shutil.get_terminal_size()
        foot = f"{time.strftime('%X')}  by {order}  c: CPU  m: memory  d: disk  q: quit"
        text = "\x1b[K\n".join(line[: columns - 1] for line in (*lines[: max(0, rows - 2)], "", foot))
        click.echo(f"\x1b[H{text}\x1b[J", nl=False)
        pressed = select.select([0], [], [], _REFRESH_SECONDS)[0]
        key = (os.read(0, 1).decode("latin-1") or "q") if pressed else ""


@click.command()
@click.option(
    "--sort", "order", type=click.Choice(list(_ORDERS)), default="cpu", help="By CPU, unless it is given."
)
@click.option("--once", is_flag=True, help="Print it once, as it does where there is no terminal.")
@json_option
def top(order: str, once: bool, as_json: bool) -> None:
    """Show what the running sandboxes use. 100% is one CPU."""
    with connect(load_settings()) as connection:
        if as_json:
            show_json(_usage(connection.client, order))
        elif once or not (os.isatty(0) and sys.stdout.isatty() and os.name == "posix"):
            click.echo("\n".join(_screen(connection.client, order)))
        else:
            with _whole_screen():
                _follow(connection.client, order)
