"""`run` and `exec`: a command in a sandbox, behaving as if it ran here."""

import functools
import secrets
import signal
from collections.abc import Callable
from typing import Any

import click

from spacebox.cli import copying, denials, network_options, options
from spacebox.cli.connection import TaskFailed, connect, load_settings
from spacebox.cli.foreground import CANNOT_RUN, in_foreground
from spacebox.cli.output import json_option
from spacebox.cli.sandboxes import create_from_options, opened
from spacebox.host.lease import RUN_MARK
from spacebox.host.progress import say
from spacebox.model.errors import SpaceError

# Should `run` and its host both vanish, the sandbox still goes. An open stream counts as use.
_ABANDONED = {
    "condition_sets": {"access_idle": {"kind": "inactivity", "activity_source": "access"}},
    "stages": [{"condition_set": "access_idle", "at": "10m", "action": "delete"}],
    "running_commands_count": False,
}


class _WithCommand(click.Command):
    """Our options end where the guest's command begins, with or without `--`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        valued = {
            name for p in self.params if isinstance(p, click.Option) and not p.is_flag for name in p.opts
        }
        before = sum(isinstance(p, click.Argument) for p in self.params) - 1
        index = 0
        while index < len(args) and args[index] != "--":
            if not args[index].startswith("-"):
                if not before:
                    return super().parse_args(ctx, [*args[:index], "--", *args[index:]])
                before -= 1
            index += 2 if args[index] in valued else 1
        return super().parse_args(ctx, args)


def _own_failures_apart(function: Callable[..., int]) -> Callable[..., int]:
    @functools.wraps(function)
    def wrapper(**given: Any) -> int:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, signal.default_int_handler)
        try:
            return function(**given)
        except SpaceError as error:
            say(error.message)
            return CANNOT_RUN
        except OSError as error:
            say(str(error))
            return CANNOT_RUN
        except TaskFailed:
            return CANNOT_RUN

    return wrapper


@click.command(cls=_WithCommand)
@options.of_sandbox()
@network_options.of_policy()
@network_options.of_profiles()
@options.of_command()
@click.option(
    "--in",
    "inputs",
    multiple=True,
    type=click.Path(exists=True),
    metavar="DIR",
    help="Copy a directory or file to the guest's home first. The command runs in the first directory.",
)
@click.option(
    "--out",
    "outputs",
    multiple=True,
    metavar="PATH[:LOCAL]",
    callback=copying.read_outputs,
    help="Afterwards, copy this from where the command ran: to LOCAL, or else to its own name here.",
)
@click.option("--keep", is_flag=True, help="Leave the sandbox running, and say its id.")
@json_option
@click.argument("command", nargs=-1, required=True)
@_own_failures_apart
def run(keep: bool, as_json: bool, **given: Any) -> int:
    """Run COMMAND in a fresh sandbox.

    It uses the running server, or else starts its own for the time. The exit code is the command's; 124 is
    a timeout, 125 a failure of spacebox itself, and 126 and 127 a command that could not be started. A
    mistake in the options is 2. With --json, the output is given as text, and bytes that are not UTF-8 are
    replaced.

    The sandbox reaches nothing outside but what its template's policy allows. The options on the network
    replace that policy. What was denied is listed on stderr, with the option that would allow it.
    """
    settings, mark = load_settings(), secrets.token_hex(8)
    request = options.sandbox_request(settings, given)
    if not keep:
        request |= {"metadata": {RUN_MARK: mark}, "auto_lifecycle": _ABANDONED}
    with connect(settings, start=True) as connection:
        client, lease = connection.client, connection.lease
        if lease:
            lease.discard_later(mark)
        box = create_from_options(client, request, given)
        try:
            first_folder = copying.bring_in(box, given["inputs"], given["user"])
            given["cwd"] = given["cwd"] or first_folder
            code = in_foreground(box, options.command_request(given), as_json)
            denials.explain(client, box.id, given)
            whole = copying.take_out(box, given["outputs"], given["cwd"], given["user"])
            return code or (0 if whole else CANNOT_RUN)
        finally:
            if keep:
                say(
                    f"kept {box.id}"
                    + ("; `spacebox serve` makes it reachable" if lease and lease.temporary else "")
                )
            else:
                try:
                    box.delete()
                except SpaceError as error:
                    say(f"cannot delete {box.id}: {error.message}")
                if lease:
                    lease.discard_later(None)


@click.command("exec", cls=_WithCommand)
@options.of_env()
@options.of_command()
@json_option
@click.argument("sandbox")
@click.argument("command", nargs=-1, required=True)
@_own_failures_apart
def execute(sandbox: str, as_json: bool, **given: Any) -> int:
    """Run COMMAND in SANDBOX, with the exit codes of `run`."""
    with opened(sandbox) as box:
        return in_foreground(box, options.command_request(given) | {"env": given["env"]}, as_json)


COMMANDS = (run, execute)
