"""What the supervisor makes for its roles before they start: a uid, credentials and sockets."""

import grp
import hmac
import itertools
import os
import pwd
import re
import secrets
import socket
import ssl
from pathlib import Path

from spacebox.host import files
from spacebox.host.home import Home
from spacebox.host.progress import say
from spacebox.host.settings import Settings
from spacebox.host.tasks import Task
from spacebox.model.accounts import OPERATOR_EMAIL, FirstCredentials, new_token, token_hash
from spacebox.model.errors import unmet
from spacebox.provision import checks

# systemd and the distributions hand out none of these, and a container's user namespace still maps them.
_CONTROL_UIDS, _GATEWAY_UIDS = range(60710, 60945), range(60945, 61180)
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


def _is_taken(number: int) -> bool:
    for look_up in (pwd.getpwuid, grp.getgrgid):
        try:
            look_up(number)
        except KeyError:
            continue
        return True
    return False


def _free_uid(uids: range, home: Home, role: str, other: int | None) -> int:
    """It needs no account."""
    first = int(home.id, 16) % len(uids)
    for uid in itertools.chain(uids[first:], uids[:first]):
        if uid != other and not _is_taken(uid):
            return uid
    raise unmet(f"no uid is free for {role}; set SPACE_{role.upper()}_UID")


def gateway_uid(settings: Settings, home: Home) -> int:
    return settings.gateway_uid or _free_uid(_GATEWAY_UIDS, home, "gateway", settings.control_uid)


def origin_certificates(task: Task) -> str:
    """Those that the gateway trusts beside the host's store, from files that it will not see."""
    named = {"SPACE_EGRESS_CA_FILE": task.settings.egress_ca_file}
    if (own := task.client_variables.get("SSL_CERT_FILE")) and Path(own).is_file():
        named["SSL_CERT_FILE"] = Path(own)
    found: list[str] = []
    for setting, path in named.items():
        try:
            if path:
                found += (blocks := _CERTIFICATE.findall(path.read_text("latin-1")))
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata="\n".join(blocks))
        except (OSError, ValueError, TypeError) as error:
            raise unmet(f"{setting} must name a file of certificates in PEM; {path}: {error}") from None
    return "\n".join(found)


def control_uid(settings: Settings, home: Home, folder: Path) -> int:
    """Also a relay's, which stands in its place. The folder is handed over to it."""
    files.make_folder(folder)
    if os.geteuid():
        return os.geteuid()
    uid = settings.control_uid or _free_uid(_CONTROL_UIDS, home, "control", settings.gateway_uid)
    # What lies below was made by it, unless its uid has changed.
    for path in (*(folder.iterdir() if folder.stat().st_uid == uid else folder.rglob("*")), folder):
        os.chown(path, uid, uid, follow_symlinks=False)
    return uid


def _first_token(task: Task, path: Path, apart: bool) -> str:
    """The replicas of a fleet all come to the same."""
    if not (apart and (master_key := task.settings.master_key)):
        return new_token()
    return hmac.digest(bytes.fromhex(master_key), f"first {path.name}".encode(), "sha256").hex()


def credentials(task: Task, home: Home, *, apart: bool = False) -> FirstCredentials:
    files.make_folder(home.credentials, owner=task.owner)
    if apart:
        files.replace(home.apart, b"", owner=task.owner)
    is_new = not (
        home.database.exists() or home.installation.exists() or (apart and task.settings.database_url)
    )

    def kept(path: Path, fresh: str) -> str:
        if not path.exists() or not path.read_text().strip():
            files.replace(path, f"{fresh}\n".encode(), owner=task.owner)
        return path.read_text().strip()

    password = task.settings.console_password
    if password:
        home.console_password.unlink(missing_ok=True)
    elif home.console_password.exists() or is_new:
        if not home.console_password.exists():
            say(f"made this home's keys, and a password for {OPERATOR_EMAIL}, in {home.credentials}")
        password = kept(home.console_password, secrets.token_urlsafe(18))
    operator, tenant = (
        token_hash(kept(path, _first_token(task, path, apart)))
        for path in (home.operator_key, home.tenant_key)
    )
    if operator == tenant:
        raise unmet(f"{home.tenant_key} holds the operator's key; delete it to get a new one")
    return FirstCredentials(operator, tenant, password, replaces=not (apart and task.settings.database_url))


def tcp_listener(settings: Settings, setting: str) -> socket.socket:
    address = getattr(settings, setting)
    try:
        listener = checks.listen(address)
    except OSError as error:
        raise unmet(
            f"cannot listen on {address}: {error.strerror}. {checks.port_remedy(error, setting)}"
        ) from None
    # Connections inherit these. A client that vanished would otherwise hold up its command for good.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in (
        (socket.TCP_KEEPIDLE, 30),
        (socket.TCP_KEEPINTVL, 10),
        (socket.TCP_KEEPCNT, 3),
        (socket.TCP_NODELAY, 1),
    ):
        listener.setsockopt(socket.IPPROTO_TCP, option, value)
    return listener


def unix_listener(path: Path, owner: files.Owner) -> socket.socket:
    """Only `owner` and root can connect, and the name appears only once they can."""
    files.make_folder(path.parent, 0o755)
    partial = path.with_suffix(".new")
    partial.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    with files.short_path(partial) as address:
        listener.bind(address)
    partial.chmod(0o600)
    os.chown(partial, *owner)
    listener.listen(4096)
    partial.rename(path)
    return listener
