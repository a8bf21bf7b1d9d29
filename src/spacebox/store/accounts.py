"""Queries on organizations, users, logins and keys."""

from datetime import datetime

from sqlalchemy import Connection, bindparam, select

from spacebox.model import times
from spacebox.model.accounts import ApiKey, Organization, Role, User
from spacebox.store.rows import every, first
from spacebox.store.schema import api_keys, logins, organizations, users

_KEYS = select(api_keys, users.c.email.label("user_email")).join(users, users.c.id == api_keys.c.user_id)
_KEY_BY_TOKEN = _KEYS.add_columns(users.c.role).where(api_keys.c.token_hash == bindparam("hash"))


def add_organization(db: Connection, organization: Organization) -> None:
    db.execute(organizations.insert(), vars(organization))


def get_organization(db: Connection, org_id: str) -> Organization | None:
    return first(Organization, db.execute(select(organizations).where(organizations.c.id == org_id)))


def organization_named(db: Connection, name: str) -> Organization | None:
    return first(Organization, db.execute(select(organizations).where(organizations.c.name == name)))


def list_organizations(db: Connection) -> list[Organization]:
    return every(Organization, db.execute(select(organizations).order_by(organizations.c.name)))


def remove_organization(db: Connection, org_id: str) -> None:
    db.execute(organizations.delete().where(organizations.c.id == org_id))


def add_user(db: Connection, user: User) -> None:
    db.execute(users.insert(), vars(user))


def get_user(db: Connection, user_id: str) -> User | None:
    return first(User, db.execute(select(users).where(users.c.id == user_id)))


def user_by_email(db: Connection, email: str) -> User | None:
    return first(User, db.execute(select(users).where(users.c.email == email)))


def user_by_login(db: Connection, token_hash: str, now: datetime) -> User | None:
    query = select(users).join(logins).where(logins.c.token_hash == token_hash, logins.c.expires_at > now)
    return first(User, db.execute(query))


def list_users(db: Connection, org_id: str) -> list[User]:
    return every(User, db.execute(select(users).where(users.c.org_id == org_id).order_by(users.c.email)))


def set_role(db: Connection, user_id: str, role: Role) -> None:
    db.execute(users.update().where(users.c.id == user_id), {"role": role})


def set_password(db: Connection, user_id: str, password_hash: str) -> None:
    """Whoever logged in with the old one is logged out."""
    db.execute(users.update().where(users.c.id == user_id), {"password_hash": password_hash})
    db.execute(logins.delete().where(logins.c.user_id == user_id))


def remove_user(db: Connection, user_id: str) -> None:
    db.execute(users.delete().where(users.c.id == user_id))


def add_login(db: Connection, token_hash: str, user_id: str, expires_at: datetime) -> None:
    db.execute(logins.insert(), {"token_hash": token_hash, "user_id": user_id, "expires_at": expires_at})


def remove_login(db: Connection, token_hash: str) -> None:
    db.execute(logins.delete().where(logins.c.token_hash == token_hash))


def add_key(db: Connection, key: ApiKey) -> None:
    db.execute(api_keys.insert(), {column.name: getattr(key, column.name) for column in api_keys.c})


def get_key(db: Connection, key_id: str) -> ApiKey | None:
    return first(ApiKey, db.execute(_KEYS.where(api_keys.c.id == key_id)))


def key_by_token(db: Connection, token_hash: str) -> tuple[ApiKey, Role] | None:
    row = db.execute(_KEY_BY_TOKEN, {"hash": token_hash}).mappings().first()
    if row is None:
        return None
    return ApiKey(**{name: value for name, value in row.items() if name != "role"}), row["role"]


def list_keys(db: Connection, org_id: str, include_revoked: bool) -> list[ApiKey]:
    query = _KEYS.where(api_keys.c.org_id == org_id).order_by(
        api_keys.c.created_at.desc(), api_keys.c.id.desc()
    )
    return [key for key in every(ApiKey, db.execute(query)) if include_revoked or key.holds(times.now())]


def revoke_key(db: Connection, key_id: str, now: datetime) -> None:
    query = api_keys.update().where(api_keys.c.id == key_id, api_keys.c.revoked_at.is_(None))
    db.execute(query, {"revoked_at": now, "updated_at": now})


def succeed_key(db: Connection, key_id: str, successor: ApiKey, end: datetime) -> None:
    """The key's own predecessors end no later than it does."""
    add_key(db, successor)
    changes = {"successor_id": successor.id, "expires_at": end, "updated_at": successor.created_at}
    db.execute(api_keys.update().filter_by(id=key_id), changes)
    while earlier := db.scalar(select(api_keys.c.id).filter_by(successor_id=key_id)):
        longer = api_keys.update().where(api_keys.c.id == (key_id := earlier), api_keys.c.expires_at > end)
        db.execute(longer, {"expires_at": end})


def note_key_use(db: Connection, key_id: str, now: datetime) -> None:
    db.execute(api_keys.update().where(api_keys.c.id == key_id), {"last_used_at": now})
