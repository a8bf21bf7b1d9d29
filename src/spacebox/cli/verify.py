"""`spacebox verify`."""

import json
from collections.abc import Sequence
from typing import IO

import click

from spacebox.cli import verify_report
from spacebox.cli.connection import as_root, connect, load_settings
from spacebox.cli.output import json_option, show_json, show_table
from spacebox.host.home import Home
from spacebox.host.lease import Lease
from spacebox.host.progress import say
from spacebox.model.shapes import RUNTIME_SPELLINGS


@click.command()
@click.option(
    "--only", multiple=True, metavar="NAME", help="A check, or a group such as network. May be repeated."
)
@click.option(
    "--runtime",
    type=click.Choice(list(RUNTIME_SPELLINGS), case_sensitive=False),
    help="Else each one that is there.",
)
@click.option("--disruptive", is_flag=True, help="Also kill this host's gateway, worker and control in turn.")
@click.option(
    "--patience", type=click.FloatRange(1, 100), default=1, help="Multiply every deadline, for a slow host."
)
@click.option(
    "--html", type=click.File("a", "utf-8", lazy=False), help="Also write the result there, as one page."
)
@json_option
def verify(
    only: Sequence[str],
    runtime: str | None,
    disruptive: bool,
    patience: float,
    html: IO[str] | None,
    as_json: bool,
) -> int:
    """Try each promise of the boundary on a live installation, and exit with 1 if one is broken or none ran.

    On the sandboxes' host it uses sudo, to plant files and listeners there. From elsewhere, the checks that
    need those are shown as not run.
    """
    from spacebox.verify import suite  # slow to import

    settings = load_settings()
    plan = suite.Plan(
        [each.strip().lower() for each in only],
        [RUNTIME_SPELLINGS[runtime]] if runtime else [],
        disruptive,
        patience,
    )
    plan.checks()
    with connect(settings, start=True, as_operator=True) as connection:
        server = connection.client.link.server
        if connection.lease or Lease.probe(Home(settings.home)):
            report = json.loads(as_root("verify", settings, server=vars(server), plan=vars(plan)))
        else:
            report = suite.run(settings, server, plan, on_host=False)
    if html:  # opened to append, so that a run that breaks off leaves an earlier page whole
        if html.seekable():
            html.truncate(0)
        html.write(verify_report.page(report))
        html.flush()
    if as_json:
        show_json(report)
    else:
        rows = (
            (each["verdict"].replace("failed", "FAILED"), each["check"], each["runtime"], each["detail"])
            for each in report["checks"]
        )
        show_table(("RESULT", "CHECK", "RUNTIME", "SEEN"), rows)
    for line in (*verify_report.remarks(report), verify_report.summary(report)):
        say(line)
    return int(not report["ok"])
