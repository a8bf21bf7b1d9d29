"""What the supervisor makes for its roles before they start: a uid, credentials and sockets."""

import grp
import os
import pwd
import secrets
import socket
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
_UIDS = range(60710, 61180)


def _is_taken(number: int) -> bool:
    for look_up in (pwd.getpwuid, grp.getgrgid):
        try:
            look_up(number)
        except KeyError:
            continue
        return True
    return False


def control_uid(settings: Settings, home: Home) -> int:
    """It needs no account. Its folder is handed over to it."""
    first = int(home.id, 16) % len(_UIDS)
    free = (uid for uid in (*_UIDS[first:], *_UIDS[:first]) if not _is_taken(uid))
    uid = settings.control_uid or next(free, None)
    if uid is None:
        raise unmet("no uid is free for control; set SPACE_CONTROL_UID")
    files.make_folder(home.control)
    for path in (home.control, *home.control.iterdir()):
        os.chown(path, uid, uid, follow_symlinks=False)
    return uid


def credentials(task: Task, home: Home) -> FirstCredentials:
    files.make_folder(home.credentials, owner=task.owner)

    def kept(path: Path, fresh: str) -> str:
        if not path.exists() or not path.read_text().strip():
            files.replace(path, f"{fresh}\n".encode(), owner=task.owner)
        return path.read_text().strip()

    password = task.settings.console_password
    if password:
        home.console_password.unlink(missing_ok=True)
    elif home.console_password.exists() or not home.database.exists():
        if not home.console_password.exists():
            say(f"made this home's keys, and a password for {OPERATOR_EMAIL}, in {home.credentials}")
        password = kept(home.console_password, secrets.token_urlsafe(18))
    operator, tenant = (token_hash(kept(path, new_token())) for path in (home.operator_key, home.tenant_key))
    if operator == tenant:
        raise unmet(f"{home.tenant_key} holds the operator's key; delete it to get a new one")
    return FirstCredentials(operator, tenant, password)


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
