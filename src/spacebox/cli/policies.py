"""`spacebox policy`: try out a network policy, and read or replace a sandbox's."""

from typing import Any

import click

from spacebox.cli import network_options, policy_check
from spacebox.cli.connection import connect, load_settings
from spacebox.cli.options import checked
from spacebox.cli.output import json_option, show_json
from spacebox.client import egress, targets
from spacebox.client.targets import Target
from spacebox.host.progress import printable, say
from spacebox.model.egress import addresses, documents
from spacebox.model.egress.addresses import Address
from spacebox.model.egress.policy import Policy
from spacebox.model.errors import SpaceError, excerpt, invalid


def _address(text: str) -> Address:
    if not (address := addresses.literal(text.strip())):
        raise invalid(f"{excerpt(text)} is not an IP address")
    return address


@click.group()
def policy() -> None:
    """Try out a network policy, and read or replace a sandbox's."""


@policy.command()
@click.argument("file", callback=checked(network_options.read_policy_file))
@click.argument("host", callback=checked(targets.read_target))
@click.option(
    "--address", metavar="IP", callback=checked(_address), help="Suppose that the name has this one."
)
@click.option(
    "--method", default="GET", metavar="NAME", help="For credential rules and asks; GET by default."
)
@json_option
def check(file: Policy, host: Target, address: Address | None, method: str, as_json: bool) -> int:
    """Say what the policy in FILE decides for HOST, with no server and no look-up.

    HOST is a name or an address, with :PORT if that is not 443; or a URL; or tcp://HOST:PORT for a protocol
    that names no host. The private ranges are those of the settings here. The exit code is 0 for allow, 1
    for deny or ask, and 2 for bad input.
    """
    try:
        result = policy_check.decide(file, load_settings(), host, address, method)
    except SpaceError as error:
        say(error.message)
        return 2
    if as_json:
        show_json(result)
    else:
        rules = (f"{each['rule_id']} (sets {each['header_name']})" for each in result["credential_rules"])
        for label, text in (
            ("decision", result["decision"]),
            ("reason", f"{result['reason']}: {result['meaning']}"),
            ("rule", result["rule"] or "none"),
            ("intercepted", "yes" if result["intercepted"] else "no"),
            ("credential", ", ".join(rules) or "none"),
            *(("note", note) for note in result["notes"]),
        ):
            click.echo(f"{label:<13}{printable(text)}")
    return int(result["decision"] != "allow")


@policy.command()
@click.argument("sandbox")
@json_option
def show(sandbox: str, as_json: bool) -> None:
    """Print the policy of SANDBOX. It is always JSON, as --policy reads it."""
    with connect(load_settings()) as connection:
        show_json(egress.policy(connection.client, connection.client.named(sandbox).id))


@policy.command("set")
@click.argument("sandbox")
@network_options.of_policy()
@click.option("--deny-all", is_flag=True, help="Let it reach nothing but what its profiles allow.")
@click.option("--reset", is_flag=True, help="Go back to its template's policy.")
@json_option
def replace(sandbox: str, deny_all: bool, reset: bool, as_json: bool, **given: Any) -> None:
    """Replace the whole policy of SANDBOX. Connections that the new one does not allow are closed."""
    if network_options.has_policy(given) + deny_all + reset != 1:
        raise click.UsageError(
            "give either the options of a policy, such as --allow, or --deny-all, or --reset"
        )
    with connect(load_settings()) as connection:
        client = connection.client
        sandbox_id = client.named(sandbox).id
        document = (
            documents.show_policy(Policy()) if deny_all else network_options.policy_document(client, given)
        )
        egress.set_policy(client, sandbox_id, document)
        if as_json:
            show_json(egress.policy(client, sandbox_id))
        else:
            click.echo(sandbox_id)
