"""Looks users up in the guest's own files; the agent's libc must not load the guest's NSS modules."""

import os

from spacebox.guest.refusal import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spacebox.guest.command import Json

_FILE_BYTES = 4 * 1024 * 1024


class Account:
    def __init__(self, name: str, uid: int, gid: int, groups: list[int], home: str) -> None:
        self.name = name
        self.uid = uid
        self.gid = gid
        self.groups = groups
        self.home = home

    def start(self, defaults: "Json") -> str:
        """Where a relative path starts."""
        return defaults.get("workdir") or (self.home if os.path.isdir(self.home) else "/")

    def expand(self, path: str) -> str:
        return self.home + path[1:] if f"{path}/".startswith("~/") else path


ROOT = Account("root", 0, 0, [0], "/")


def _rows(path: str, fields: int) -> list[list[str]]:
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return []
    try:
        text = os.fsdecode(os.read(fd, min(os.fstat(fd).st_size, _FILE_BYTES)))
    finally:
        os.close(fd)
    rows = (line.split(":") for line in text.split("\n"))
    return [row for row in rows if len(row) >= fields and _is_id(row[2])]


def _is_id(text: str) -> bool:
    return text.isascii() and text.isdigit() and int(text) < 2**32 - 1


def names(table: str) -> dict[int, str]:
    """By number, of /etc/passwd or /etc/group."""
    return {int(row[2]): row[0] for row in reversed(_rows(table, 4))}


def _with_group(account: Account, group: str) -> Account:
    known = (row[2] for row in _rows("/etc/group", 4) if row[0] == group)
    if not _is_id(gid := next(known, "0" if group == "root" else group)):
        raise Refusal("invalid_request", f"the sandbox has no group {group!r}")
    return Account(account.name, account.uid, int(gid), [int(gid)], account.home)


def find(user: str) -> Account:
    """By name or number, with `:group` for another group. A number needs no entry, nor does root."""
    user, _, group = user.partition(":")
    if group:
        return _with_group(find(user), group)
    for name, _, uid, gid, _, home, *_ in _rows("/etc/passwd", 7):
        if user in (name, uid) and _is_id(gid):
            others = [int(row[2]) for row in _rows("/etc/group", 4) if name in row[3].split(",")]
            return Account(name, int(uid), int(gid), [int(gid), *others], home or "/")
    if user == "root":
        return ROOT
    if _is_id(user):
        return Account(user, int(user), int(user), [int(user)], "/")
    raise Refusal("unknown_user", f"the sandbox has no user {user!r}")
