"""Opens an installation's stores and keys, and refuses a home and a database that do not belong together.

A worker destroys what the store does not know, so a wrong database would cost every sandbox.
"""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sqlalchemy import Connection

from spacebox.control import gateway_authority, sealing
from spacebox.control.doors import Door, LocalDoor
from spacebox.control.keyring import Keyring
from spacebox.control.peers import Peers
from spacebox.host import files
from spacebox.host.home import Home
from spacebox.host.settings import Settings
from spacebox.model.errors import unmet
from spacebox.model.fleet import LOCAL
from spacebox.store import claims, objects, workers
from spacebox.store.database import Database, Sqlite
from spacebox.store.objects import Objects
from spacebox.wire.grants import Authority

AUTHORITY = "authority"

_MOVE = "`spacebox backup` and `restore` move an installation"


@dataclass(frozen=True)
class Parts:
    db: Database
    peers: Peers
    master_key: bytes
    authority: Authority
    """The first; the keyring has any later one."""
    keyring: Keyring
    objects: Objects | None
    stores: bool
    local: Door | None


@contextmanager
def _extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise unmet(f"this needs {error.name}: install spacebox[cluster]") from None


def open_database(settings: Settings) -> Database:
    home = Home(settings.home)
    if settings.database_url is None:
        if home.installation.exists():
            raise unmet(f"this home's data is in PostgreSQL, and SPACE_DATABASE_URL is not set. {_MOVE}")
        return Sqlite(home.database)
    if home.database.exists():
        raise unmet(f"this home's data is in SQLite, and SPACE_DATABASE_URL is set. {_MOVE}")
    with _extra():
        from spacebox.store.postgresql import Postgresql

    return Postgresql(settings.database_url)


def open_objects(settings: Settings, *, apart: bool) -> tuple[Objects | None, bool]:
    """With whether it stores. The home's folder of a `serve` only hands out what a backup has brought."""
    home = Home(settings.home)
    if settings.blob_url:
        with _extra():
            return objects.at(settings.blob_url), True
    if apart and settings.database_url:
        raise unmet("replicas need a blob store that they share; set SPACE_BLOB_URL")
    return (objects.Folder(home.blobs) if apart or home.blobs.exists() else None), apart


def _kept(path: Path, make: Callable[[], bytes]) -> bytes:
    if not path.exists():
        files.replace(path, make())
    return path.read_bytes()


def _master_key(settings: Settings, *, apart: bool) -> bytes:
    home, given = Home(settings.home), bytes.fromhex(settings.master_key or "")
    if given and home.master_key.exists() and home.master_key.read_bytes() != given:
        raise unmet(f"SPACE_MASTER_KEY is not the key in {home.master_key}")
    if apart and settings.database_url and not (given or home.master_key.exists()):
        raise unmet(
            "replicas need a key that they share; set SPACE_MASTER_KEY, as from `openssl rand -hex 32`"
        )
    return given or _kept(home.master_key, lambda: os.urandom(32))


def shared_key(db: Connection, master_key: bytes, name: str, make: Callable[[], str]) -> str:
    sealer = sealing.Sealer(master_key)
    if (sealed := claims.shared_key(db, name)) is None:
        claims.set_shared_key(db, name, sealed := sealer.seal("", name, make()))
    if (value := sealer.open("", name, sealed)) is None:
        raise unmet("the master key is not this database's; set SPACE_MASTER_KEY as on the other replicas")
    return value


def _require_kind(db: Connection, *, apart: bool) -> bool:
    """Returns whether a `serve` has used it."""
    found = {each.id for each in workers.everyone(db)}
    if apart and LOCAL in found:
        raise unmet(f"this database is that of a `spacebox serve`. {_MOVE}")
    if not apart and found - {LOCAL}:
        raise unmet("this database is a fleet's; run `spacebox control` on it")
    return LOCAL in found


def _pair(db: Connection, home: Home, master_key: bytes, used: bool) -> bytes:
    """The id by which a `serve` on PostgreSQL knows its database."""
    own = shared_key(db, master_key, "installation", lambda: secrets.token_hex(16)).encode()
    if home.installation.read_bytes() != own if home.installation.exists() else used:
        raise unmet(f"SPACE_DATABASE_URL names another database than this home's. {_MOVE}")
    return own


async def open_parts(settings: Settings, db: Database, *, apart: bool) -> Parts:
    home, peers = Home(settings.home), Peers()
    if settings.placement != "direct" and not apart:
        raise unmet("SPACE_PLACEMENT is for `spacebox control`")
    found, master_key = open_objects(settings, apart=apart), _master_key(settings, apart=apart)
    await db.upgrade()
    used = await db.read(lambda db: _require_kind(db, apart=apart))
    if settings.database_url is None:
        pem = _kept(home.authority, gateway_authority.new_authority)
    else:
        from spacebox.control.replicas import Replicas
        from spacebox.store.postgresql import Postgresql

        assert isinstance(db, Postgresql)
        if not apart:
            own = await db.write(lambda db: _pair(db, home, master_key, used))
            _kept(home.installation, lambda: own)
        agree = partial(
            shared_key,
            master_key=master_key,
            name=AUTHORITY,
            make=lambda: gateway_authority.new_authority().decode(),
        )
        pem = (await db.write(agree)).encode()
        home_id = _kept(home.replica, lambda: secrets.token_hex(4).encode()).decode()
        peers = Replicas(db, home_id, alone=not apart)
    local = None if apart else LocalDoor(home.worker_socket)
    first = gateway_authority.read_authority(pem)
    keyring = Keyring(db, master_key, first, None if settings.database_url else home.keyring)
    await keyring.refresh()
    return Parts(db, peers, master_key, first, keyring, *found, local)
