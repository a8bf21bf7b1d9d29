"""Managing organizations, users and keys. The operator manages all; an admin, their own organization."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from sqlalchemy import Connection

from spacebox.control.passwords import Passwords
from spacebox.model import ids, limits, occasions, times
from spacebox.model.accounts import ApiKey, Caller, Organization, Role, Surface, User, new_token, token_hash
from spacebox.model.errors import Code, SpaceError, excerpt, forbidden, invalid, not_found, unmet
from spacebox.model.quotas import Quotas, Usage
from spacebox.store import accounts, builds, layers, quotas, sandboxes, snapshots, templates, volumes
from spacebox.store.database import Database

_NAME_CHARACTERS = 128  # Limit on requests: The characters of an account's or a key's name
_LEAST_PASSWORD = 8


def _managed(db: Connection, caller: Caller, org_id: str) -> Organization:
    organization = (
        accounts.get_organization(db, org_id) if caller.operator or caller.org_id == org_id else None
    )
    if organization is None:
        raise not_found("the organization")
    if not caller.operator and caller.role is not Role.ADMIN:
        raise forbidden("only an organization_admin can do that")
    return organization


def _member(db: Connection, org_id: str, user_id: str) -> User:
    user = accounts.get_user(db, user_id)
    if user is None or user.org_id != org_id:
        raise not_found("the user")
    return user


def _changeable(db: Connection, caller: Caller, org_id: str, user_id: str) -> User:
    _managed(db, caller, org_id)
    user = _member(db, org_id, user_id)
    if user.operator:
        raise forbidden(
            "the operator's account cannot be changed here; SPACE_CONSOLE_PASSWORD sets its password"
        )
    return user


def _key(db: Connection, caller: Caller, org_id: str, key_id: str) -> ApiKey:
    _managed(db, caller, org_id)
    key = accounts.get_key(db, key_id)
    if key is None or key.org_id != org_id:
        raise not_found("the key")
    if key.operator:
        caller.require_operator()
    occasions.note(name=key.name)
    return key


def _check_name(name: str) -> None:
    limits.check_range(len(name), 1, _NAME_CHARACTERS, "name")
    limits.check_label(name, 4 * _NAME_CHARACTERS, "name")


class Administration:
    def __init__(self, db: Database, passwords: Passwords) -> None:
        self._db = db
        self._passwords = passwords

    async def organizations(self, caller: Caller) -> list[Organization]:
        """The caller's own comes first."""
        if not caller.operator:
            return [await self.organization(caller, caller.org_id)]
        return sorted(
            await self._db.read(accounts.list_organizations), key=lambda each: each.id != caller.org_id
        )

    async def organization(self, caller: Caller, org_id: str) -> Organization:
        return await self._db.read(lambda db: _managed(db, caller, org_id))

    async def add_organization(self, caller: Caller, name: str) -> Organization:
        caller.require_operator()
        _check_name(name)
        organization = Organization(ids.mint(), name, times.now())

        def record(db: Connection) -> None:
            if accounts.organization_named(db, name):
                raise SpaceError(Code.CONFLICT, f"an organization named {excerpt(name)} exists")
            accounts.add_organization(db, organization)

        await self._db.write(record)
        return organization

    async def remove_organization(self, caller: Caller, org_id: str) -> None:
        def record(db: Connection) -> None:
            _managed(db, caller, org_id)
            caller.require_operator()
            if org_id == caller.org_id:
                raise unmet("the operator's own organization cannot be deleted")
            if sandboxes.any_in(db, org_id):
                raise unmet("the organization still has sandboxes; delete them first")
            if volumes.of_organization(db, org_id) or snapshots.newest_first(db, org_id, None, "", 1):
                raise unmet("the organization still has volumes or snapshots; delete them first")
            if templates.count(db, org_id) or builds.count_open(db, org_id):
                raise unmet("the organization still has templates or open builds; delete them first")
            layers.drop_cache(db, org_id)
            accounts.remove_organization(db, org_id)

        await self._db.write(record)

    async def quotas(self, caller: Caller, org_id: str) -> tuple[Quotas, Usage]:
        """Every member may read their own organization's."""
        if org_id != caller.org_id:
            await self.organization(caller, org_id)
        return await self._db.read(lambda db: (quotas.lock(db, org_id), quotas.usage(db, org_id)))

    async def set_quotas(self, caller: Caller, org_id: str, wanted: Quotas) -> None:
        """What is over them already stays."""
        for name, most in vars(wanted).items():
            limits.check_range(most or 0, 0, 2**40, name)

        def record(db: Connection) -> None:
            _managed(db, caller, org_id)
            caller.require_operator()
            quotas.put(db, org_id, wanted)

        await self._db.write(record)

    async def users(self, caller: Caller, org_id: str) -> list[User]:
        return await self._db.read(lambda db: accounts.list_users(db, _managed(db, caller, org_id).id))

    async def _hash(self, caller: Caller, org_id: str, password: str | None) -> str | None:
        await self.organization(caller, org_id)  # before the costly part
        if password is None:
            return None
        if len(password) < _LEAST_PASSWORD:
            raise invalid(f"password needs at least {_LEAST_PASSWORD} characters", "password")
        limits.check_text(password, limits.PASSWORD_BYTES, "password")
        return await self._passwords.hash(password)

    async def add_user(
        self, caller: Caller, org_id: str, email: str, role: Role, password: str | None
    ) -> User:
        """Without a password, the user cannot log in and only has keys."""
        email = email.strip().lower()
        limits.check_label(email, limits.NAME_BYTES, "email")
        if not re.fullmatch(r"[^@\s]+@[^@\s]+", email):
            raise invalid(f"{excerpt(email)} is not an email address", "email")
        user = User(
            ids.mint(), org_id, email, role, False, await self._hash(caller, org_id, password), times.now()
        )

        def record(db: Connection) -> None:
            _managed(db, caller, org_id)
            if accounts.user_by_email(db, email):
                raise SpaceError(Code.CONFLICT, f"the email {excerpt(email)} is taken")
            accounts.add_user(db, user)
            occasions.note(user_id=user.id, email=email)

        await self._db.write(record)
        return user

    async def change_user(
        self, caller: Caller, org_id: str, user_id: str, role: Role | None, password: str | None
    ) -> User:
        hashed = await self._hash(caller, org_id, password)

        def record(db: Connection) -> User:
            occasions.note(email=_changeable(db, caller, org_id, user_id).email, new_password=bool(hashed))
            if role:
                accounts.set_role(db, user_id, role)
            if hashed:
                accounts.set_password(db, user_id, hashed)
            return _member(db, org_id, user_id)

        return await self._db.write(record)

    async def remove_user(self, caller: Caller, org_id: str, user_id: str) -> None:
        """Their logins and keys go with them."""
        await self._db.write(lambda db: accounts.remove_user(db, _changeable(db, caller, org_id, user_id).id))

    async def keys(self, caller: Caller, org_id: str, include_revoked: bool) -> list[ApiKey]:
        return await self._db.read(
            lambda db: accounts.list_keys(db, _managed(db, caller, org_id).id, include_revoked)
        )

    async def add_key(
        self,
        caller: Caller,
        org_id: str,
        name: str,
        surfaces: Sequence[Surface],
        user_id: str | None,
        lifetime: timedelta | None = None,
    ) -> tuple[ApiKey, str]:
        """Returns the key and its secret. No key made here has the operator's powers."""
        _check_name(name)
        if not surfaces or len(set(surfaces)) != len(surfaces):
            raise invalid("allowed_surfaces must not be empty or repeat itself", "allowed_surfaces")
        secret = new_token()

        def record(db: Connection) -> ApiKey:
            _managed(db, caller, org_id)
            if user_id is None and org_id != caller.org_id:
                raise invalid("a key of another organization needs the user_id that it acts as", "user_id")
            user, now = _member(db, org_id, user_id or caller.user_id), times.now()
            key = ApiKey(
                ids.mint(),
                org_id,
                name,
                user.id,
                user.email,
                tuple(surfaces),
                False,
                token_hash(secret),
                now,
                now,
                expires_at=None if lifetime is None else now + lifetime,
            )
            accounts.add_key(db, key)
            occasions.note(api_key_id=key.id, acts_as=key.user_email)
            return key

        return await self._db.write(record), secret

    async def rotate_key(
        self, caller: Caller, org_id: str, key_id: str, overlap: timedelta
    ) -> tuple[ApiKey, str, datetime]:
        """Returns a successor with the same powers and length of life, its secret, and the old one's end."""
        secret = new_token()

        def record(db: Connection) -> tuple[ApiKey, str, datetime]:
            old, now = _key(db, caller, org_id, key_id), times.now()
            if not old.holds(now):
                raise unmet("the key has expired or been revoked; create a new one")
            if (own := accounts.key_by_token(db, caller.token_hash)) and own[0].successor_id:
                raise forbidden("a key that has been rotated can rotate none; use its successor")
            if old.successor_id:
                raise SpaceError(
                    Code.CONFLICT, "the key has been rotated already; rotate its successor, or revoke it"
                )
            key = replace(
                old,
                id=ids.mint(),
                token_hash=token_hash(secret),
                created_at=now,
                updated_at=now,
                last_used_at=None,
                expires_at=old.expires_at and now + (old.expires_at - old.created_at),
            )
            accounts.succeed_key(db, key_id, key, end := min(now + overlap, old.expires_at or now + overlap))
            occasions.note(successor=key.id)
            return key, secret, end

        return await self._db.write(record)

    async def own_key(self, caller: Caller) -> ApiKey:
        if found := await self._db.read(lambda db: accounts.key_by_token(db, caller.token_hash)):
            return found[0]
        raise not_found("the key")

    async def revoke_key(self, caller: Caller, org_id: str, key_id: str) -> None:
        await self._db.write(
            lambda db: accounts.revoke_key(db, _key(db, caller, org_id, key_id).id, times.now())
        )
