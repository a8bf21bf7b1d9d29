"""The command's root, and how its errors end."""

import os
import sys

import click

import spacebox
from spacebox.cli import (
    approvals,
    audit,
    backups,
    bench,
    completion,
    copying,
    credentials,
    egress,
    execution,
    fleet,
    host,
    keys,
    login,
    mcp,
    policies,
    pools,
    ports,
    processes,
    registries,
    rotation,
    sandboxes,
    snapshots,
    templates,
    top,
    verify,
    volumes,
    webhooks,
)
from spacebox.host.progress import say
from spacebox.model.errors import SpaceError


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(spacebox.__version__, prog_name="spacebox")
def root() -> None:
    """Disposable Linux machines for AI agents.

    Start with: spacebox run -- python3 -c 'print(6*7)'
    """


for command in (
    *(*execution.COMMANDS, *sandboxes.COMMANDS, *host.COMMANDS, bench.bench),
    *(*copying.COMMANDS, *processes.COMMANDS, *ports.COMMANDS, *snapshots.COMMANDS, *login.COMMANDS),
    *(*fleet.COMMANDS, *backups.COMMANDS, rotation.rotate, verify.verify),
    *(templates.template, registries.registry, pools.pool),
    *(volumes.volume, keys.key, credentials.secret, policies.policy, egress.egress),
    *(approvals.approvals, webhooks.webhook, audit.audit, top.top, mcp.mcp, completion.completion),
):
    root.add_command(command)
completion.equip(root)


def run() -> None:
    try:
        code = root.main(prog_name="spacebox", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        code = error.exit_code
    except click.Abort:
        code = 130
    except SpaceError as error:
        say(error.message)
        code = 1
    except OSError as error:
        say(str(error))
        code = 1
    if sys.stdout:
        sys.stdout.flush()
    # A thread may still be reading stdin, which would make a normal exit abort.
    os._exit(code or 0)
