"""`spacebox mcp`."""

import hashlib
import secrets
from dataclasses import replace
from typing import Any

import click

from spacebox.cli import network_options, options
from spacebox.cli.connection import connect, load_settings
from spacebox.host.lease import RUN_MARK


@click.command()
@click.option("-t", "--template", metavar="NAME", help="A template; else SPACE_MCP_TEMPLATE.")
@options.of_shape()
@options.of_env()
@network_options.of_policy()
@click.option(
    "--workspace", metavar="NAME", help="Keep the sandboxes at the end, and find them by this name."
)
def mcp(workspace: str | None, **given: Any) -> None:
    """Serve MCP on stdin and stdout, for a model that is to have a sandbox.

    It uses the running server, or else starts its own for the time. The options, and where there are none
    the settings for MCP, are all that the model gets. Its sandboxes are deleted at the end.
    """
    from spacebox.mcp import stdio  # slow to import
    from spacebox.mcp.workspace import Terms

    terms = Terms.of(settings := load_settings())
    mark = (
        hashlib.sha256(workspace.encode(errors="replace")).hexdigest()[:32]
        if workspace
        else secrets.token_hex(16)
    )
    with connect(settings, start=True) as connection:
        sizes = {name: value for name, value in options.resources(given).items() if value is not None}
        chosen = {
            **{name: given[name] for name in ("template", "runtime", "env")},
            "resources": terms.request["resources"] | sizes,
            "network_policy": network_options.policy_document(connection.client, given),
            "metadata": {} if workspace else {RUN_MARK: mark},
        }
        if connection.lease and not workspace:
            connection.lease.discard_later(mark)
        terms = replace(terms, request=terms.request | {name: each for name, each in chosen.items() if each})
        stdio.serve(connection.client.link.server, terms, mark, keep=bool(workspace))
