"""`login` and `logout`: the remote server that this user's clients go to."""

import hashlib
import json
import ssl
import sys
from pathlib import Path
from urllib.parse import urlsplit

import click

from spacebox.cli.connection import load_settings
from spacebox.client.api import Client
from spacebox.client.link import Server
from spacebox.host import files, values
from spacebox.host.home import Home
from spacebox.host.progress import say
from spacebox.model.errors import SpaceError, invalid, unmet


def _is_trusted(url: str, certificates: str | None) -> bool:
    try:
        with Client(url, "none", None, certificates) as client:
            client.call("GET", "/openapi-m1.json")
    except SpaceError as error:
        if "CERTIFICATE_VERIFY_FAILED" in error.message:
            return False
        raise
    return True


def _pinned(url: str, expected: str | None) -> str:
    """The server's own certificate, once the user has vouched for it."""
    parts = urlsplit(url)
    pem = ssl.get_server_certificate((parts.hostname or "", parts.port or 443), timeout=10)
    found = hashlib.sha256(ssl.PEM_cert_to_DER_cert(pem)).hexdigest()
    if expected is None and sys.stdin.isatty():
        click.confirm(
            f"Its certificate's fingerprint is {found}. Is that the one in its log?", abort=True, err=True
        )
    elif expected is None:
        raise unmet(f"the certificate of {url} is not trusted; give --fingerprint from its log, or --ca-file")
    elif expected.lower().replace(":", "").removeprefix("sha256") != found:
        raise unmet(f"the certificate of {url} has the fingerprint {found}, and not the one that you gave")
    return pem


@click.command()
@click.argument("url")
@click.option(
    "--fingerprint", metavar="SHA256", help="Trust the certificate that has it. The server logs its own."
)
@click.option(
    "--ca-file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Trust these certificates.",
)
@click.option("--plain-http", is_flag=True, help="Accept that the key travels unencrypted.")
def login(url: str, fingerprint: str | None, ca_file: Path | None, plain_http: bool) -> None:
    """Store the address of a server and a key for it, which is asked for or read from stdin."""
    try:
        url = values.url(url if "://" in url else f"https://{url}")
    except ValueError as wanted:
        raise invalid(f"URL must be {wanted}") from None
    certificates = ca_file.read_text("latin-1") if ca_file else None
    if not url.lower().startswith("https:"):
        if not (plain_http or Server(url, "").is_local):
            raise unmet(f"{url} would carry the key unencrypted; use https://, or insist with --plain-http")
    elif fingerprint or not (ca_file or _is_trusted(url, None)):
        certificates = _pinned(url, fingerprint)
    typed = click.prompt("Key", hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.readline()
    try:
        token = values.token(typed.strip())
    except ValueError as wanted:
        raise invalid(f"the key must be {wanted}; `spacebox key create` on the server makes one") from None
    with Client(url, token, None, certificates) as client:
        client.call("GET", "/v1/quotas")
    home = Home(load_settings().home)
    files.make_folder(home.root)
    files.replace(
        home.login, json.dumps({"api_url": url, "token": token, "certificates": certificates}).encode()
    )
    say(f"logged in to {url}; the key is in {home.login}")


@click.command()
def logout() -> None:
    """Forget the stored server and key, and go back to this host's own server."""
    home = Home(load_settings().home)
    say("logged out; the key itself stays valid" if home.login.exists() else "there was no login")
    home.login.unlink(missing_ok=True)


COMMANDS = (login, logout)
