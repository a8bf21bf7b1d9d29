"""Use cases of secrets, which can be written and never read back."""

from dataclasses import replace

from sqlalchemy import Connection

from spacebox.control import updates
from spacebox.control.controller import Controller
from spacebox.control.grants import Grants
from spacebox.control.keyring import Keyring
from spacebox.control.operations import Operations
from spacebox.model import ids, limits, occasions, times
from spacebox.model.egress.credentials import Provider, Reference, check_name, check_value
from spacebox.model.egress.policy import HeaderBinding
from spacebox.model.errors import Code, SpaceError, excerpt, not_found, unmet
from spacebox.model.operations import Operation
from spacebox.model.pages import Page
from spacebox.store import credentials, idempotency, sandboxes
from spacebox.store.database import Database


class Secrets:
    def __init__(
        self, db: Database, keyring: Keyring, grants: Grants, controller: Controller, waits: Operations
    ) -> None:
        self._db = db
        self._keyring = keyring
        self._grants = grants
        self._controller = controller
        self._waits = waits

    def _get(self, db: Connection, org_id: str, reference_id: str, *, to_change: bool = False) -> Reference:
        if (reference := self._grants.references(db, org_id).get(reference_id)) is None:
            raise not_found("the credential reference")
        if to_change and reference.provider is Provider.HOST:
            raise unmet(f"the secret {excerpt(reference.name)} is declared in the operator's config.toml")
        occasions.note(name=reference.name)
        return reference

    async def create(
        self, org_id: str, request_id: str, name: str, value: str, metadata: dict[str, str] | None = None
    ) -> Reference:
        limits.check_label(request_id, limits.IDEMPOTENCY_KEY_CHARACTERS, "request_id")
        check_name(name)
        check_value(value)
        limits.check_metadata(metadata or {})
        key = idempotency.Key.of(org_id, "credential", request_id, name, self._keyring.fingerprint(value))

        def record(db: Connection) -> Reference:
            now = times.now()
            if made := idempotency.replayed(db, key, now):
                return self._get(db, org_id, made)
            known = self._grants.references(db, org_id)
            if any(each.name == name for each in known.values()):
                raise SpaceError(
                    Code.CONFLICT, f"there is a secret {excerpt(name)} already; update it instead"
                )
            if len(known) >= limits.SECRETS_PER_ORGANIZATION:
                raise unmet(f"an organization may have {limits.SECRETS_PER_ORGANIZATION} secrets")
            reference = Reference(ids.mint(), org_id, name, Provider.LOCAL, now, now, metadata=metadata or {})
            credentials.add(db, reference, self._keyring.seal(org_id, reference.id, value))
            idempotency.remember(db, key, reference.id, now)
            return reference

        return await self._db.write(record)

    async def get(self, org_id: str, reference_id: str) -> Reference:
        return await self._db.read(lambda db: self._get(db, org_id, reference_id))

    async def all(self, org_id: str) -> list[Reference]:
        return list((await self._db.read(lambda db: self._grants.references(db, org_id))).values())

    def fixed_header(self, org_id: str, header: str, value: str) -> HeaderBinding:
        return self._grants.fixed_header(org_id, header, value)

    async def page(self, org_id: str, after: tuple[str, ...], limit: int) -> Page[Reference]:
        """By name and id."""
        known = await self.all(org_id)
        rest = sorted((each for each in known if (each.name, each.id) > after), key=lambda e: (e.name, e.id))
        return Page.cut(rest, limit)

    async def rotate(
        self, org_id: str, reference_id: str, value: str, metadata: dict[str, str] | None = None
    ) -> Reference:
        """Returns once every live sandbox that uses it has the new value."""
        check_value(value)
        limits.check_metadata(metadata or {})

        def record(db: Connection) -> tuple[Reference, list[Operation]]:
            reference, now, queued = self._get(db, org_id, reference_id, to_change=True), times.now(), []
            labels = reference.metadata if metadata is None else metadata
            reference = replace(reference, updated_at=now, version=reference.version + 1, metadata=labels)
            credentials.set_value(db, reference, self._keyring.seal(org_id, reference_id, value))
            for sandbox_id in credentials.users_of(db, reference_id):
                sandbox = sandboxes.lock(db, sandbox_id)
                if sandbox and sandbox.state in updates.GOVERNED:
                    queued.append(updates.regrant(db, sandbox, "a secret has changed"))
            return reference, queued

        reference, queued = await self._db.write(record)
        for operation in queued:
            self._controller.kick(operation.sandbox_id)
        await updates.in_force(self._waits, queued, "the new value")
        return reference

    async def delete(self, org_id: str, reference_id: str) -> None:
        def remove(db: Connection) -> None:
            self._get(db, org_id, reference_id, to_change=True)
            if users := credentials.users_of(db, reference_id):
                raise unmet(f"the policy of {users[0]} uses this secret", "credential_reference_in_use")
            credentials.remove(db, reference_id)

        await self._db.write(remove)
