"""Accepts a create: from a template or from a snapshot, with its volumes and its policies."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from sqlalchemy import Connection

from spacebox.control import checkpoints, moves, templates, volumes
from spacebox.control.attendants import Attendants
from spacebox.control.builds.images import Images
from spacebox.control.grants import Grants
from spacebox.control.sandboxes import Sandboxes
from spacebox.host.settings import Settings
from spacebox.model import ids, limits
from spacebox.model.accounts import Caller
from spacebox.model.builds import images
from spacebox.model.egress.policy import Policy
from spacebox.model.errors import Code, SpaceError, invalid
from spacebox.model.operations import Operation
from spacebox.model.quotas import Usage, check
from spacebox.model.sandboxes import Sandbox, SandboxSpec
from spacebox.model.schedule import Lifetime
from spacebox.model.shapes import Resources, Size
from spacebox.model.states import Action, State
from spacebox.model.volumes import WantedMount, refuse_writable
from spacebox.store import idempotency, layers, quotas, sandboxes


def bounded(lifetime: Lifetime, settings: Settings) -> Lifetime:
    """The operator's figures are both the default and the most."""

    def bound(asked: int | None, most: int | None, field: str) -> int | None:
        if asked and most and asked > most:
            raise invalid(f"{field} can be at most {most}s here (SPACE_{field.upper()}_SECONDS)", field)
        return asked or most

    return replace(
        lifetime,
        most=bound(lifetime.most, settings.max_lifetime_seconds, "max_lifetime"),
        at_rest=bound(lifetime.at_rest, settings.suspended_retention_seconds, "suspended_retention"),
    )


def _from_snapshot(db: Connection, sandbox: Sandbox, wanted: Sequence[WantedMount]) -> Sandbox:
    """It brings what its memory and disk were made with. Policies and labels are the request's."""
    spec = sandbox.spec
    snapshot = checkpoints.usable(db, sandbox.org_id, ids.parse(ids.Prefix.SNAPSHOT, spec.template))
    old, shape = snapshot.origin.spec, snapshot.origin.shape
    for field, differs in (
        ("runtime", spec.runtime not in (None, shape.runtime)),
        ("resources", spec.resources != Resources()),
        ("volume_mounts", bool(wanted)),
    ):
        if differs:
            raise invalid(f"a sandbox from a snapshot has the snapshot's {field}; leave that out", field)
    limits.check_sandbox_env(env := old.env | spec.env)
    spec = replace(
        spec,
        template=old.template,
        image=old.image,
        runtime=shape.runtime,
        env=env,
        resources=old.resources,
        mounts=volumes.claim_again(db, sandbox.org_id, old.mounts, unchanged=snapshot.has_memory),
        restore_hook=old.restore_hook if spec.restore_hook is None else spec.restore_hook,
    )
    return replace(sandbox, spec=spec, image=snapshot.origin.image, shape=shape, snapshot_id=snapshot.id)


def _from_template(
    db: Connection, sandbox: Sandbox, wanted: Sequence[WantedMount], own_idle: bool, largest: Size
) -> Sandbox:
    spec = sandbox.spec
    mounts, runtime = volumes.claim(db, sandbox.org_id, wanted, spec.runtime)
    entry = templates.entry_of(db, sandbox.org_id, spec.template)
    defaults = templates.defaults_of(entry, spec.template_name, largest)
    spec = replace(
        spec,
        restore_hook=entry.restore_hook if entry and spec.restore_hook is None else spec.restore_hook,
        resources=spec.resources.over(defaults.resources),
        idle=defaults.idle[0] if defaults.idle and not own_idle else spec.idle,
    )
    return replace(sandbox, spec=replace(spec, mounts=mounts, runtime=runtime))


def _check_may_queue(db: Connection, org_id: str, memory_mib: int) -> None:
    check(
        quotas.lock(db, org_id), Usage(), Usage(1, memory_mib)
    )  # it would wait in vain, and hold up the rest
    if sandboxes.count_queued(db, org_id) >= limits.QUEUED_CREATES:
        message = f"an organization can have {limits.QUEUED_CREATES} creates waiting"
        raise SpaceError(Code.RATE_LIMITED, message, retry_after=5)


class Creation:
    def __init__(
        self,
        settings: Settings,
        sandbox_cases: Sandboxes,
        grants: Grants,
        found: Images,
        attendants: Attendants,
    ) -> None:
        self._settings = settings
        self._sandboxes = sandbox_cases
        self._grants = grants
        self._images = found
        self._attendants = attendants

    async def create(
        self,
        caller: Caller,
        key: str,
        spec: SandboxSpec,
        policy: Policy | None,
        mounts: Sequence[WantedMount],
        profile_headers: Sequence[str],
        own_idle: bool,
        usual: Policy | None = None,
    ) -> Operation:
        """Without `own_idle`, the template's idle policy comes before that of the spec.

        The `usual` policy is for a sandbox that gets none from the request or its template.
        """
        settings, org_id = self._settings, caller.org_id
        spec.check(settings.largest_size)
        within_bounds = replace(spec, lifetime=bounded(spec.lifetime, settings))
        image_key = None if spec.image is None else self._images.key(images.parse(spec.image))

        def record(db: Connection, now: datetime) -> Operation:
            sandbox = Sandbox(ids.mint(ids.Prefix.SANDBOX), org_id, within_bounds, State.CREATING, now, now)
            if spec.template.startswith(ids.Prefix.SNAPSHOT):
                sandbox = _from_snapshot(db, sandbox, mounts)
            else:
                sandbox = _from_template(db, sandbox, mounts, own_idle, settings.largest_size)
                sandbox.spec.resources.check(settings.largest_size)
            if image_key and (cached := layers.recall(db, org_id, image_key, now)):
                sandbox = replace(sandbox, image=cached.image)
            chosen = self._grants.select_profiles(db, org_id, profile_headers)
            egress = self._grants.compose(db, org_id, sandbox.spec.template, policy, chosen, usual)
            size = (
                sandbox.shape.size if sandbox.shape else sandbox.spec.resources.resolve(settings.default_size)
            )
            if spec.lifetime.checkpoint_every:
                refuse_writable(sandbox.spec.mounts, "checkpoint")
            if spec.queue_seconds:
                _check_may_queue(db, org_id, size.memory_mib)
            counted = 0 if spec.queue_seconds else size.memory_mib
            return moves.add(db, replace(sandbox, egress=egress, memory_mib=counted))

        request = spec, policy, list(mounts), list(profile_headers) if settings.profiles else []
        async with self._attendants.dismissed(org_id, [each.volume for each in mounts]):
            made = idempotency.Key.of(org_id, Action.CREATE, key, *request)
            return await self._sandboxes.accept(made, record, alone=bool(mounts or spec.queue_seconds))
