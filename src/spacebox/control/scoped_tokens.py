"""Hands out, lists and revokes the tokens that are good for one sandbox."""

from collections.abc import Collection
from datetime import timedelta

from sqlalchemy import Connection

from spacebox.control import ports
from spacebox.control.changes import Changes
from spacebox.control.sandboxes import owned
from spacebox.model import ids, limits, times
from spacebox.model.accounts import SCOPED_PREFIX, Ability, Caller, ScopedToken, new_token, token_hash
from spacebox.model.errors import invalid, not_found, unmet
from spacebox.store import sandboxes, scoped_tokens
from spacebox.store.database import Database


class ScopedTokens:
    def __init__(self, db: Database, feed: Changes) -> None:
        self._db = db
        self._changes = feed

    async def create(
        self, caller: Caller, sandbox_id: str, abilities: Collection[Ability], seconds: int
    ) -> tuple[ScopedToken, str]:
        if not abilities:
            raise invalid(f"abilities needs at least one of {', '.join(Ability)}", "abilities")
        secret, now = SCOPED_PREFIX + new_token(), times.now()
        chosen = tuple(each for each in Ability if each in abilities)
        hashes = token_hash(secret), caller.token_hash
        token = ScopedToken(ids.mint(), sandbox_id, chosen, *hashes, now, now + timedelta(seconds=seconds))

        def record(db: Connection) -> None:
            owned(sandboxes.lock(db, sandbox_id), caller.org_id)
            if len(scoped_tokens.of_sandbox(db, sandbox_id, now)) >= limits.TOKENS_PER_SANDBOX:
                raise unmet(f"a sandbox has at most {limits.TOKENS_PER_SANDBOX} tokens at a time")
            scoped_tokens.add(db, token)

        await self._db.write(record)
        return token, secret

    async def all(self, org_id: str, sandbox_id: str) -> list[ScopedToken]:
        return await self._db.read(
            lambda db: scoped_tokens.of_sandbox(
                db, owned(sandboxes.get(db, sandbox_id), org_id).id, times.now()
            )
        )

    async def revoke(self, org_id: str, sandbox_id: str, token_id: str) -> None:
        def record(db: Connection) -> None:
            if not scoped_tokens.remove(db, owned(sandboxes.lock(db, sandbox_id), org_id).id, token_id):
                raise not_found("the token")

        await self._db.write(record)
        self._changes.announce(ports.channel(sandbox_id))
