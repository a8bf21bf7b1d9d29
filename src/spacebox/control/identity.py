"""Who is calling: tokens, logins, and the accounts of the first start."""

from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial

from sqlalchemy import Connection

from spacebox.control.passwords import Passwords
from spacebox.model import ids, limits, occasions, times
from spacebox.model.accounts import (
    OPERATOR_EMAIL,
    SCOPED_PREFIX,
    ApiKey,
    Caller,
    FirstCredentials,
    Organization,
    Role,
    Surface,
    User,
    new_token,
    token_hash,
)
from spacebox.model.audit import Actor, ActorKind
from spacebox.model.errors import Code, SpaceError
from spacebox.store import accounts, scoped_tokens
from spacebox.store.database import Database

FIRST_ORGANIZATION = "default"
# Nothing announces the end of a key or a login, so what is open on one looks again this often.
RECHECK_SECONDS = 30

_LAST_USE_PRECISION = timedelta(minutes=1)
_OPERATOR_KEY, _TENANT_KEY = "operator.key", "api.key"


def unauthorized() -> SpaceError:
    return SpaceError(Code.UNAUTHORIZED, "the bearer token is missing, unknown, revoked or expired")


def _ensure_first_accounts(db: Connection, first: FirstCredentials) -> User:
    now = times.now()
    root = accounts.user_by_email(db, OPERATOR_EMAIL)
    if root is None:
        organization = Organization(ids.mint(), FIRST_ORGANIZATION, now)
        root = User(ids.mint(), organization.id, OPERATOR_EMAIL, Role.ADMIN, True, None, now)
        accounts.add_organization(db, organization)
        accounts.add_user(db, root)
    for name, hashed in ((_OPERATOR_KEY, first.operator_key_hash), (_TENANT_KEY, first.tenant_key_hash)):
        if accounts.key_by_token(db, hashed):
            continue
        # The owner has deleted the file to get a new key, so the old one must stop working.
        for old in accounts.list_keys(db, root.org_id, include_revoked=False):
            if first.replaces and (old.name, old.user_id) == (name, root.id):
                accounts.revoke_key(db, old.id, now)
        operator = name == _OPERATOR_KEY
        accounts.add_key(
            db,
            ApiKey(
                ids.mint(), root.org_id, name, root.id, root.email, tuple(Surface), operator, hashed, now, now
            ),
        )
    return root


def _holder(db: Connection, hashed: str) -> tuple[ApiKey, Role] | User | None:
    """A key that holds, with its user's role; or the user of a login that has not expired."""
    if found := accounts.key_by_token(db, hashed):
        return found if found[0].holds(times.now()) else None
    return accounts.user_by_login(db, hashed, times.now())


def still_holds(db: Connection, hashed: str) -> bool:
    """Whether a token that was once accepted has neither expired nor been revoked."""
    scope = scoped_tokens.by_hash(db, hashed, times.now())
    return _holder(db, scope.issuer_hash if scope else hashed) is not None


def _acts(org_id: str, actor: Actor) -> None:
    occasion = occasions.current()
    occasion.org_id, occasion.actor = org_id, actor


class Identity:
    def __init__(self, db: Database, passwords: Passwords) -> None:
        self._db = db
        self._passwords = passwords

    async def adopt(self, first: FirstCredentials) -> None:
        root = await self._db.write(lambda db: _ensure_first_accounts(db, first))
        if first.password and not (
            root.password_hash and await self._passwords.matches(root.password_hash, first.password)
        ):
            hashed = await self._passwords.hash(first.password)
            await self._db.write(lambda db: accounts.set_password(db, root.id, hashed))

    async def authenticate(self, token: str, surface: Surface) -> Caller:
        """Nothing is cached, so a revocation takes effect at once."""
        hashed, now = token_hash(token), times.now()
        if token.startswith(SCOPED_PREFIX):
            if (
                scope := await self._db.read(partial(scoped_tokens.by_hash, token_hash=hashed, now=now))
            ) is None:
                raise unauthorized()
            issuer = await self._by_hash(scope.issuer_hash, surface)
            occasions.current().actor = Actor(ActorKind.TOKEN, issuer.email, scope.id)
            return replace(
                issuer, role=Role.MEMBER, operator=False, token_hash=hashed, by_login=False, scope=scope
            )
        return await self._by_hash(hashed, surface)

    async def is_a_key(self, token: str) -> bool:
        """For whichever surface."""
        return bool(await self._db.read(lambda db: accounts.key_by_token(db, token_hash(token))))

    async def _by_hash(self, hashed: str, surface: Surface) -> Caller:
        found, now = await self._db.read(partial(_holder, hashed=hashed)), times.now()
        if found is None:
            raise unauthorized()
        if isinstance(found, User):
            _acts(found.org_id, Actor(ActorKind.LOGIN, found.email))
            return Caller(found.org_id, found.id, found.role, found.operator, hashed, True, email=found.email)
        key, role = found
        if surface not in key.surfaces:
            raise unauthorized()
        if key.last_used_at is None or now - key.last_used_at > _LAST_USE_PRECISION:
            with suppress(SpaceError):  # reads go on working on a full disk
                await self._db.write(lambda db: accounts.note_key_use(db, key.id, now), key.id)
        _acts(key.org_id, Actor(ActorKind.KEY, key.user_email, key.id, key.name))
        return Caller(key.org_id, key.user_id, role, key.operator, hashed, False, email=key.user_email)

    async def log_in(self, email: str, password: str, address: str) -> tuple[str, User, Organization]:
        limits.check_text(email, limits.NAME_BYTES, "email")
        limits.check_text(password, limits.PASSWORD_BYTES, "password")
        email, token = email.strip().lower(), new_token()
        wrong = SpaceError(Code.UNAUTHORIZED, "the email or the password is wrong")
        user = await self._db.read(lambda db: accounts.user_by_email(db, email))
        right = await self._passwords.guess(email, address, user.password_hash if user else None, password)
        if user:  # else what was typed may be a password
            _acts(user.org_id, Actor(ActorKind.LOGIN if right else ActorKind.VISITOR, user.email))
        if user is None or not right:
            raise wrong

        def record(db: Connection) -> Organization:
            organization = accounts.get_organization(db, user.org_id)
            if organization is None or accounts.get_user(db, user.id) != user:  # changed during the check
                raise wrong
            accounts.add_login(db, token_hash(token), user.id, times.now() + limits.LOGIN_LIFETIME)
            return organization

        return token, user, await self._db.write(record)

    async def log_out(self, caller: Caller) -> None:
        await self._db.write(lambda db: accounts.remove_login(db, caller.token_hash))

    async def describe(self, caller: Caller) -> tuple[User, Organization]:
        user, organization = await self._db.read(
            lambda db: (accounts.get_user(db, caller.user_id), accounts.get_organization(db, caller.org_id))
        )
        if user is None or organization is None:
            raise unauthorized()
        return user, organization
