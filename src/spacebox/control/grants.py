"""From a requested policy to what a sandbox keeps, and from that to what its worker is sent."""

import logging
from collections.abc import Sequence

from sqlalchemy import Connection

from spacebox.control.keyring import Keyring
from spacebox.host.settings import Settings
from spacebox.model.accounts import Organization
from spacebox.model.egress import profiles
from spacebox.model.egress.credentials import Provider, Reference, check_value
from spacebox.model.egress.policy import Egress, HeaderBinding, Policy
from spacebox.model.errors import Code, SpaceError, excerpt, invalid, not_found
from spacebox.model.sandboxes import Sandbox
from spacebox.model.templates import parse_reference
from spacebox.store import accounts, credentials, templates
from spacebox.store.database import Database
from spacebox.wire.grants import Grant

log = logging.getLogger(__name__)

_RULES = "network_policy.network_credential_rules"


def _organization(db: Connection, org_id: str) -> Organization:
    if organization := accounts.get_organization(db, org_id):
        return organization
    raise not_found("the organization")


def _hosts_for(policy: Policy, reference_id: str) -> set[str]:
    rules = policy.credential_rules
    return {rule.host for rule in rules if any(each.reference_id == reference_id for each in rule.bindings)}


class Grants:
    def __init__(self, settings: Settings, db: Database, keyring: Keyring) -> None:
        self._settings = settings
        self._db = db
        self._keyring = keyring

    def _declared(self, db: Connection, org_id: str) -> list[Reference]:
        owners = (org_id, _organization(db, org_id).name)
        declared = self._settings.declared_secrets.values()
        return [each.reference(org_id) for each in declared if each.organization in owners]

    def warn_of_unknown_organizations(self, db: Connection) -> None:
        """No error, since the operator may be about to create one."""
        known = {name for each in accounts.list_organizations(db) for name in (each.id, each.name)}
        secrets, defined = self._settings.declared_secrets, self._settings.profiles
        named = [(f"the secret {name}", each.organization) for name, each in secrets.items()]
        named += [
            (f"the profile {name}", org) for name, each in defined.items() for org in each.organizations or ()
        ]
        for what, organization in named:
            if organization not in known:
                log.warning(
                    "%s is for the organization %s, which does not exist", what, excerpt(organization)
                )

    def references(self, db: Connection, org_id: str) -> dict[str, Reference]:
        """By id: the organization's own secrets, and those that the operator has declared for it."""
        return {
            each.id: each for each in (*credentials.of_organization(db, org_id), *self._declared(db, org_id))
        }

    def select_profiles(self, db: Connection, org_id: str, headers: Sequence[str]) -> tuple[str, ...]:
        defined = self._settings.profiles
        return profiles.select(defined, _organization(db, org_id), headers) if defined else ()

    def check(self, db: Connection, org_id: str, policy: Policy) -> None:
        if policy.allow_packages and not self._settings.egress_packages:
            raise SpaceError(
                Code.FORBIDDEN, "the operator has turned allow_packages off (SPACE_EGRESS_PACKAGES)"
            )
        known = self.references(db, org_id) if policy.credential_rules else {}
        for reference_id in sorted(policy.reference_ids):
            if (reference := known.get(reference_id)) is None:
                raise invalid(f"this organization has no credential reference {reference_id}", _RULES)
            if reference.hosts and (others := _hosts_for(policy, reference_id) - set(reference.hosts)):
                allowed = ", ".join(reference.hosts)
                message = f"the secret {excerpt(reference.name)} may go to {allowed}, not to {min(others)}"
                raise SpaceError(Code.FORBIDDEN, message, {"field": _RULES})
        # A tenant's own secret could be a guess at the operator's, which the mask would then confirm.
        hosts: dict[Provider, set[str]] = {provider: set() for provider in Provider}
        for reference_id in policy.reference_ids:
            hosts[known[reference_id].provider] |= _hosts_for(policy, reference_id)
        if shared := hosts[Provider.HOST] & hosts[Provider.LOCAL]:
            message = (
                f"{min(shared)} cannot get both a secret of the operator's and one of the organization's"
            )
            raise SpaceError(Code.FORBIDDEN, message, {"field": _RULES})

    def fixed_header(self, org_id: str, header: str, value: str) -> HeaderBinding:
        """The value may well be a secret, so it is sealed like one."""
        check_value(value)
        key = self._keyring.fingerprint(f"{org_id} {value}")
        return HeaderBinding(header, key, sealed=self._keyring.seal(org_id, key, value))

    def compose(
        self,
        db: Connection,
        org_id: str,
        template: str,
        policy: Policy | None,
        chosen: Sequence[str],
        usual: Policy | None = None,
    ) -> Egress:
        """With no policy, the template's; without that, the usual one; and else deny all."""
        if policy:
            self.check(db, org_id, policy)
        entry = (
            templates.find(db, org_id, parse_reference(template).name) if template and not policy else None
        )
        base = policy or (entry and entry.network_policy) or usual or Policy()
        if not chosen and not base.intercept:
            return Egress(base)
        settings = self._settings
        exempt = settings.tls_interception_exemptions.value if settings.tls_interception_exemptions else ()
        return profiles.compose(base, chosen, settings.profiles, _organization(db, org_id), exempt)

    def _secrets(self, db: Connection, sandbox: Sandbox) -> tuple[dict[str, str], dict[str, str]]:
        """The sealed values, and the names of the declared ones."""
        org_id, policy = sandbox.org_id, sandbox.egress.policy
        fixed = {each.reference_id: each.sealed for each in policy.bindings if each.sealed}
        # The operator may have narrowed a declaration since the policy was set.
        declared = {
            each.id: each.name
            for each in self._declared(db, org_id)
            if each.id in policy.reference_ids and _hosts_for(policy, each.id) <= set(each.hosts)
        }
        return credentials.sealed_values(db, org_id, policy.reference_ids) | fixed, declared

    async def of(self, sandbox: Sandbox) -> Grant:
        egress = sandbox.egress
        authority = await self._keyring.authority() if egress.policy.intercept else None
        if not egress.policy.credential_rules:
            return Grant(egress.version, egress.policy, egress.opened, authority)
        values, (sealed, declared) = {}, await self._db.read(lambda db: self._secrets(db, sandbox))
        for reference_id, text in sealed.items():
            if (value := await self._keyring.open(sandbox.org_id, reference_id, text)) is None:
                log.error(
                    "the secret %s does not open with this home's master key; set it again", reference_id
                )
            else:
                values[reference_id] = value
        return Grant(egress.version, egress.policy, egress.opened, authority, values, declared)
