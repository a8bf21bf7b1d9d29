"""An organization's logins to registries. A password can be written, and never read back."""

from sqlalchemy import Connection

from spacebox.control.keyring import Keyring
from spacebox.model import limits, times
from spacebox.model.builds.registries import DEFAULT, check_registry
from spacebox.model.errors import invalid, not_found, unmet
from spacebox.store import registry_logins
from spacebox.store.database import Database
from spacebox.store.registry_logins import Login


def _checked(registry: str, username: str, password: str) -> str:
    if (registry := check_registry(registry)) == DEFAULT:
        raise invalid("a login needs the registry's host", "registry")
    limits.check_label(username, limits.NAME_BYTES, "username")
    if ":" in username or not limits.check_text(password, limits.SECRET_BYTES, "password"):
        raise invalid("a login needs a username with no colon, and a password")
    return registry


class Logins:
    def __init__(self, db: Database, keyring: Keyring) -> None:
        self._db = db
        self._keyring = keyring

    async def put(self, org_id: str, registry: str, username: str, password: str) -> Login:
        registry = _checked(registry, username, password)
        login = Login(org_id, registry, username, self._keyring.seal(org_id, registry, password), times.now())

        def record(db: Connection) -> None:
            registry_logins.remove(db, org_id, registry)
            if len(registry_logins.of_organization(db, org_id)) >= limits.REGISTRY_LOGINS:
                raise unmet(f"an organization has at most {limits.REGISTRY_LOGINS} logins to registries")
            registry_logins.add(db, login)

        await self._db.write(record)
        return login

    def seal(self, org_id: str, registry: str, username: str, password: str) -> str:
        """A login that serves one build."""
        return self._keyring.seal(org_id, _checked(registry, username, password), f"{username}:{password}")

    async def all(self, org_id: str) -> list[Login]:
        return await self._db.read(lambda db: registry_logins.of_organization(db, org_id))

    async def delete(self, org_id: str, registry: str) -> None:
        registry = check_registry(registry)
        if not await self._db.write(lambda db: registry_logins.remove(db, org_id, registry)):
            raise not_found(f"the login to {registry}")

    async def to(self, org_id: str, registry: str, sealed: str | None) -> dict[str, str]:
        """Only skopeo knows the default registry's hosts, so for that it chooses among them all."""
        if sealed and (login := await self._keyring.open(org_id, registry, sealed)):
            return {registry: login}
        found = {}
        for each in await self.all(org_id):
            password = await self._keyring.open(org_id, each.registry, each.sealed)
            if password and registry in (DEFAULT, each.registry):
                found[each.registry] = f"{each.username}:{password}"
        return found
