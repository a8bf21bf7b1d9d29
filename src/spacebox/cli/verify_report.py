"""The result of `spacebox verify`, for people."""

from collections import Counter
from html import escape

from spacebox.client.api import Json

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: .4rem .6rem; border-bottom: 1px solid #8884 }
td:nth-child(-n+3) { white-space: nowrap }
.passed { color: #1a8a45 } .failed { color: #e0342b; font-weight: 700 } .not-run { color: #b27800 }
"""


def summary(report: Json) -> str:
    counts = Counter(each["verdict"] for each in report["checks"])
    numbers = ", ".join(f"{counts[verdict]} {verdict}" for verdict in ("passed", "failed", "not run"))
    return f"{numbers}, in {report['seconds']:.0f} s"


def remarks(report: Json) -> list[str]:
    found = [f"{runtime} is not there: {why}" for runtime, why in report["absent_runtimes"].items()]
    found += [f"every deadline was multiplied by {report['patience']:g}"] * (report["patience"] != 1)
    return found + [f"something that it made could not be removed: {why}" for why in report["not_removed"]]


def page(report: Json) -> str:
    rows = "".join(
        f'<tr><td class="{each["verdict"].replace(" ", "-")}">{each["verdict"]}'
        + "".join(f"<td>{escape(each[key])}" for key in ("check", "runtime", "promise", "detail"))
        + "\n"
        for each in report["checks"]
    )
    about = f"{report['server']} at {report['started_at'][:19]}Z, by spacebox {report['version']}"
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"<title>spacebox verify</title><style>{_STYLE}</style><h1>{summary(report)}</h1>"
        + "".join(f"<p>{escape(each)}</p>" for each in (about, *remarks(report)))
        + f"<table><tr><th>Result<th>Check<th>Runtime<th>Promise<th>Seen\n{rows}</table></html>\n"
    )
