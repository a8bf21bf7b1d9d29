"""Commands that look after this host."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import click

import spacebox
from spacebox.cli import e2b
from spacebox.cli.connection import as_root, fit_settings, load_settings, read_key, start_server
from spacebox.cli.output import json_option, show_json, show_table
from spacebox.client.api import Client
from spacebox.host import preflight, tasks
from spacebox.host.home import Home
from spacebox.host.lease import Lease
from spacebox.host.progress import say
from spacebox.model.errors import unmet


@click.command()
@click.argument("templates", nargs=-1, metavar="[TEMPLATE]...")
@json_option
def setup(templates: Sequence[str], as_json: bool) -> None:
    """Fetch and build all that `serve` needs, so that it then runs with no network."""
    result = json.loads(as_root("setup", fit_settings(), templates=templates))
    if as_json:
        show_json(result)
    else:
        programs = (f"{name} {result[name]}" for name in ("firecracker", "runsc") if result[name])
        say(f"{result['home']} is set up, with {', '.join((*programs, *templates))}")


@click.command()
@json_option
def serve(as_json: bool) -> None:
    """Run the platform in the foreground. Stopping it leaves sandboxes running."""
    tasks.become("serve", tasks.Task.of(fit_settings(), json=as_json))


@click.command()
@json_option
def down(as_json: bool) -> int:
    """Suspend every sandbox, and stop the server. On a fleet's worker, only its own."""
    settings = load_settings()
    home = Home(settings.home)
    outcomes = []
    # Sandboxes outlive their server, so one is started if need be, to suspend them.
    if home.relay.exists():
        if (held := Lease.take(home)) is None:
            raise unmet("this worker is not running; start it, so that it can suspend its sandboxes")
        with held:
            outcomes = json.loads(as_root("rest", settings))
            if not any(each["error"] for each in outcomes):
                held.stop_server()
    elif home.operator_key.exists() or home.server_socket.exists():
        with start_server(settings) as lease, Client(lease.api_url, read_key(home.operator_key)) as client:
            outcomes = client.call("POST", "/admin/api/v1/sandboxes:suspend", timeout=None)
            if not any(outcome["error"] for outcome in outcomes):
                lease.stop_server()
    failed = [outcome for outcome in outcomes if outcome["error"]]
    if as_json:
        show_json({"suspended": [o["sandbox_id"] for o in outcomes if not o["error"]], "failed": failed})
    for outcome in failed:
        say(f"{outcome['sandbox_id']} could not be suspended, and keeps running: {outcome['error']}")
    if not failed:
        say(f"down; sandboxes suspended: {len(outcomes)}")
    return int(bool(failed))


@click.command()
@json_option
def env(as_json: bool) -> None:
    """Print the variables that point a client, ours or E2B's, at this home's server."""
    settings = load_settings()
    home = Home(settings.home)
    lease = Lease.probe(home)
    lease = None if lease is None or lease.temporary else lease
    variables = {
        "SPACE_API_URL": lease.api_url if lease else settings.listen.url,
        "SPACE_DATA_PLANE_URL": lease.data_plane_url if lease else settings.data_plane_listen.url,
        "SPACE_API_TOKEN": read_key(home.tenant_key),
    }
    if settings.serves_tls:  # the lease's address is a private one, and changes with each start
        own = settings.public_url or settings.listen.url.replace("http:", "https:")
        variables |= {"SPACE_API_URL": own, "SPACE_DATA_PLANE_URL": own}
        variables |= {} if settings.tls_certificate else {"SPACE_API_CA_FILE": str(home.certificate)}
    variables |= e2b.variables(settings, variables)
    if as_json:
        show_json(variables)
    else:
        click.echo("\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items()))
    if lease is None:
        say("no server is running; these are for the next `spacebox serve`")


@click.command()
@click.option("--again", is_flag=True, help="Try a microVM afresh, and replace the remembered verdict.")
@json_option
def doctor(again: bool, as_json: bool) -> int:
    """Try each prerequisite for real, and say what is wrong and how to fix it. Installs nothing."""
    settings = load_settings()
    findings = [vars(finding) for finding in preflight.findings(settings)]
    if all(finding["verdict"] != "failed" for finding in findings):
        findings += json.loads(as_root("doctor", settings, again=again))
    healthy = all(finding["verdict"] != "failed" for finding in findings)
    if as_json:
        show_json({"ok": healthy, "checks": findings})
    else:
        rows = []
        for finding in findings:
            rows.append((finding["check"], finding["verdict"], finding["detail"]))
            if finding["remedy"]:
                rows.append(("", "", f"-> {finding['remedy']}"))
        show_table(("CHECK", "RESULT", "DETAIL"), rows)
    return int(not healthy)


@click.command()
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first, even on a terminal.")
@json_option
def uninstall(dry_run: bool, yes: bool, as_json: bool) -> None:
    """Remove all that spacebox made, sandboxes included, and list the packages that it added."""
    settings = load_settings()
    if sys.platform != "linux":
        raise unmet("only a Linux host has anything of spacebox's to remove")
    if not (dry_run or yes) and sys.stdin.isatty():
        click.confirm(f"Delete every sandbox, key and template in {settings.home}?", abort=True, err=True)
    if not dry_run and (lease := Lease.take(Home(settings.home))):
        with lease:
            lease.stop_server()
    report = json.loads(as_root("uninstall", settings, dry_run=dry_run))
    # Only the launcher may have its environment removed: whoever runs that Python directly still needs it.
    launched = os.environ.get("SPACEBOX_LAUNCHER_ENVIRONMENT") == sys.prefix
    if launched:
        compiled = Path(spacebox.__file__).parent
        report["paths"] += [sys.prefix, f"{compiled}/**/__pycache__"]
    if as_json:
        show_json(report)
    else:
        verb = "would remove" if dry_run else "removed"
        click.echo(f"{verb} sandboxes: {report['sandboxes']}")
        for path in report["paths"]:
            click.echo(f"{verb} {path}")
        if report["packages"]:
            click.echo(
                f"spacebox added these packages, and leaves them to you: {' '.join(report['packages'])}"
            )
        else:
            click.echo("spacebox added no package to this host")
    if launched and not dry_run:
        for folder in (Path(sys.prefix), *compiled.rglob("__pycache__")):
            shutil.rmtree(folder)


COMMANDS = (setup, serve, down, env, doctor, uninstall)
