"""`shell`, `ps` and `logs`."""

import os
import shlex
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import click

from spacebox.cli import foreground, options
from spacebox.cli.output import json_option, show_json, show_table
from spacebox.cli.sandboxes import opened
from spacebox.client.sandbox import pick
from spacebox.client.sync import Process, Sandbox
from spacebox.host.progress import say
from spacebox.model.errors import unmet

_LEAVE = b"\x1d"  # Ctrl-]


def _size() -> tuple[int, int]:
    with suppress(OSError):
        columns, lines = os.get_terminal_size(0)
        return columns or 80, lines or 24
    return 80, 24


@contextmanager
def _raw_terminal() -> Iterator[None]:
    import termios
    import tty

    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, before)


def _converse(terminal: Process) -> None:
    """Raises KeyboardInterrupt if the user leaves."""

    def read() -> bytes:
        data, leaves, _ = foreground.read_stdin().partition(_LEAVE)
        if leaves or not data:
            terminal.write(data)
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
            return b""
        return data

    def resize(*_: object) -> None:
        threading.Thread(target=terminal.resize, args=_size(), daemon=True).start()

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGWINCH, resize)
    terminal.resize(*_size())
    terminal.begin()
    with _raw_terminal():
        foreground.feed(terminal, read, closes=False)
        for output in terminal:
            foreground.show(output)


def _process_id(box: Sandbox, text: str | None, prefix: str = "") -> str:
    """The start of a running one's id will do. With none, it is the newest."""
    running = [each.id for each in box.processes() if each.id.startswith(prefix)]
    if text is None and not running:
        raise unmet(f"no {'terminal' if prefix else 'command'} is running in the sandbox")
    if text is None:
        return max(running, key=lambda each: each.partition("_")[2])
    if any(each.startswith(text) for each in running):
        return str(pick(text, [{"id": each, "name": each} for each in running], "process")["id"])
    return text


@click.command()
@click.argument("sandbox")
@click.argument("command", nargs=-1)
@click.option(
    "--rejoin",
    is_flag=False,
    flag_value="term_",
    metavar="[ID]",
    help="Go back to a terminal; else the newest.",
)
@click.option("-u", "--user", help="The guest's account to run as.")
@click.option("-w", "--cwd", metavar="DIR", help="The guest's directory to start in.")
@options.of_env()
def shell(
    sandbox: str,
    command: Sequence[str],
    rejoin: str | None,
    user: str | None,
    cwd: str | None,
    env: dict[str, str],
) -> int:
    """Open a terminal in SANDBOX, with bash or with COMMAND. Ctrl-] leaves it running.

    The guest writes to your terminal, as a host does over ssh.
    """
    if not sys.stdin.isatty():
        raise click.UsageError("this needs a terminal; for a script or a pipe, use `spacebox exec`")
    with opened(sandbox) as box:
        if rejoin:
            terminal = box.process(_process_id(box, None if rejoin == "term_" else rejoin, "term_"))
        else:
            cols, rows = _size()
            terminal = box.terminal(
                command or ("bash", "-l"), cols=cols, rows=rows, cwd=cwd, env=env, user=user
            )
        try:
            _converse(terminal)
        except KeyboardInterrupt:
            click.echo(err=True)
            say(f"left it running; to go back: spacebox shell {shlex.quote(sandbox)} --rejoin {terminal.id}")
            return 0
        return terminal.wait().exit_code


@click.command()
@click.argument("sandbox")
@json_option
def ps(sandbox: str, as_json: bool) -> None:
    """List the commands and terminals that are running in SANDBOX."""
    with opened(sandbox) as box:
        found = box.processes()
    if as_json:
        show_json([vars(each) for each in found])
    else:
        show_table(
            ("ID", "PID", "USER", "COMMAND"),
            ((each.id, each.pid, each.user, shlex.join(each.command)[:200]) for each in found),
        )


@click.command()
@click.argument("sandbox")
@click.argument("process", required=False)
@click.option("-f", "--follow", is_flag=True, help="Go on until it ends, and end with its exit code.")
def logs(sandbox: str, process: str | None, follow: bool) -> int:
    """Print the output of PROCESS, or of the newest command, which may have ended."""
    with opened(sandbox) as box:
        reader = box.process(
            _process_id(box, process) if process else box.last_process(), follow=follow, read_only=True
        )
        try:
            for output in reader:
                foreground.show(output)
        except BrokenPipeError:
            return 128 + signal.SIGPIPE
        if reader.lost_output:
            say("earlier output has been dropped")
        return reader.wait().exit_code if follow else 0


COMMANDS = (shell, ps, logs)
