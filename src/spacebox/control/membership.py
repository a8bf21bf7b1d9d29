"""Use cases on workers: joining, listing, cordon, drain and removal."""

import hmac
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from sqlalchemy import Connection

from spacebox.control import moves
from spacebox.control.authority import FleetAuthority
from spacebox.control.fleet import Fleet
from spacebox.host import values
from spacebox.host.settings import Settings
from spacebox.model import fleet, limits, occasions, times
from spacebox.model.accounts import Caller
from spacebox.model.audit import Actor, ActorKind
from spacebox.model.errors import Code, SpaceError, excerpt, forbidden, invalid, not_found, unmet
from spacebox.model.fleet import LOCAL, Load, Mode, Worker
from spacebox.model.parcels import Kind
from spacebox.model.sandboxes import Sandbox
from spacebox.model.states import Failure, State
from spacebox.store import blobs, operations, sandboxes, snapshots, volumes, workers
from spacebox.store.database import Database
from spacebox.wire.joining import Admission, Application
from spacebox.wire.worker import Gauge

_SKEW_SECONDS = 600
_REMOVED = Failure("worker_removed", "its worker has been removed from the fleet")


@dataclass(frozen=True)
class Standing:
    """A worker, with how many things would be lost with it."""

    worker: Worker
    sandboxes: int
    snapshots: int
    volumes: int

    @property
    def is_empty(self) -> bool:
        return not (self.sandboxes or self.snapshots or self.volumes)


def _unstored(db: Connection, worker_id: str) -> list[str]:
    made = {Kind.SNAPSHOT.of(each.id): each.id for each in snapshots.made_by(db, worker_id)}
    return [made[each] for each in made.keys() - blobs.among(db, made)]


def _standing(db: Connection, worker: Worker, counts: dict[str, int] | None = None) -> Standing:
    held = len(sandboxes.depending_on(db, worker.id)) if counts is None else counts.get(worker.id, 0)
    return Standing(worker, held, len(_unstored(db, worker.id)), len(volumes.on(db, worker.id)))


def _may_have_disks(db: Connection, name: str) -> bool:
    """A microVM that has failed leaves its own."""
    return any(each.shape and each.shape.runtime.has_own_disk for each in sandboxes.failed_on(db, name))


def _get(db: Connection, name: str) -> Worker:
    if name.isprintable() and (worker := workers.get(db, name)):
        return worker
    raise not_found(f"the worker {excerpt(name)}")


def _verified(application: Application) -> Ed25519PublicKey:
    statement = application.statement
    fleet.check_name(statement.name)
    try:
        limits.check_text(str(values.address(statement.address)), limits.NAME_BYTES + 8, "address")
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(statement.public_key))
        key.verify(bytes.fromhex(application.signature), statement.signed)
    except (ValueError, InvalidSignature):
        raise invalid("the address, the key or the signature is wrong") from None
    if key.public_bytes_raw().hex() != statement.public_key:
        raise invalid("the key must be in lower case")
    if abs(statement.time - int(time.time())) > _SKEW_SECONDS:
        raise forbidden(f"the worker's clock is more than {_SKEW_SECONDS} s off control's")
    return key


class Membership:
    def __init__(self, settings: Settings, db: Database, view: Fleet, authority: FleetAuthority) -> None:
        self._settings = settings
        self._db = db
        self._fleet = view
        self._authority = authority

    def _require_fleet(self) -> None:
        if self._fleet.is_local:
            raise unmet(
                "`spacebox serve` has its one worker; a fleet runs `spacebox control`. See cluster.md"
            )

    async def new_token(self, seconds: int, uses: int) -> str:
        token_id, expiry = secrets.token_hex(8), times.now() + timedelta(seconds=seconds)
        await self._db.write(lambda db: workers.add_token(db, token_id, uses, expiry), token_id)
        return self._authority.token(token_id).text

    async def token(self, caller: Caller, seconds: int, uses: int) -> str:
        caller.require_operator()
        self._require_fleet()
        limits.check_range(seconds, 1, limits.JOIN_TOKEN_SECONDS, "expires_in")
        limits.check_range(uses, 1, limits.JOIN_TOKEN_USES, "uses")
        return await self.new_token(seconds, uses)

    def _enroll(self, db: Connection, application: Application) -> None:
        statement = application.statement
        if not workers.use_token(db, application.token_id or "", times.now()):
            raise forbidden("the join token has expired, or is used up; `spacebox fleet token` makes another")
        if other := workers.get(db, statement.name):
            if other.reachable or not _standing(db, other).is_empty or _may_have_disks(db, other.id):
                message = (
                    f"another worker is named {statement.name}; set SPACE_WORKER_NAME, or remove that one"
                )
                raise SpaceError(Code.CONFLICT, message)
            sandboxes.leave(db, other.id)
            workers.remove(db, other.id)
        # Under another name, it would be told to destroy all that it holds.
        if same := next(
            (each for each in workers.everyone(db) if each.public_key == statement.public_key), None
        ):
            raise SpaceError(
                Code.CONFLICT, f"this worker has joined as {same.id}; set SPACE_WORKER_NAME to that"
            )
        workers.add(db, Worker(statement.name, times.now(), statement.address, statement.public_key))

    async def join(self, application: Application) -> Admission:
        """Also renews a certificate."""
        self._require_fleet()
        key, statement = _verified(application), application.statement
        known = await self._db.read(lambda db: workers.get(db, statement.name))
        if known is None or known.public_key != statement.public_key:
            proof = self._authority.token(application.token_id or "").proof(statement.signed)
            if not hmac.compare_digest(proof.encode(), (application.proof or "").encode()):
                raise forbidden(
                    "this worker is not in the fleet, and has no join token of this installation. One that "
                    "has joined before joins anew once SPACE_HOME/relay is deleted, and loses its sandboxes"
                )
            occasions.current().actor = Actor(ActorKind.TOKEN, credential_id=application.token_id)
            occasions.do("joinWorker", name=statement.name, address=statement.address)
            await self._db.write(lambda db: self._enroll(db, application))
            await self._fleet.changed()
        elif known.address != statement.address:
            await self._fleet.update(known.id, address=statement.address)
        return self._authority.admit(key, self._settings.worker_certificate_seconds)

    async def all(self, caller: Caller) -> list[Standing]:
        caller.require_operator()

        def read(db: Connection) -> list[Standing]:
            counts = sandboxes.count_by_worker(db)
            return [_standing(db, each, counts) for each in workers.everyone(db)]

        if self._fleet.is_local and (own := self._fleet.workers.get(LOCAL)):  # nothing else asks for its load
            with suppress(SpaceError):
                own = replace(own, load=await self._fleet.link(LOCAL).ask(Gauge(), Load))
            return [await self._db.read(lambda db: _standing(db, own, sandboxes.count_by_worker(db)))]
        return await self._db.read(read)

    async def get(self, caller: Caller, name: str) -> Standing:
        caller.require_operator()
        return await self._db.read(lambda db: _standing(db, _get(db, name)))

    async def sandboxes(self, caller: Caller, name: str) -> list[Sandbox]:
        caller.require_operator()
        return await self._db.read(lambda db: sandboxes.depending_on(db, _get(db, name).id))

    async def set_mode(self, caller: Caller, name: str, mode: Mode) -> Standing:
        await self.get(caller, name)
        self._require_fleet()
        await self._fleet.update(name, mode=mode)
        return await self.get(caller, name)

    async def remove(self, caller: Caller, name: str, force: bool) -> None:
        """Control never calls it again, so its certificate is worth nothing."""
        caller.require_operator()
        self._require_fleet()

        def record(db: Connection) -> None:
            standing = _standing(db, _get(db, name))
            if not standing.is_empty and (standing.worker.reachable or not force):
                has = ", ".join(
                    f"{getattr(standing, kind)} {kind}" for kind in ("sandboxes", "snapshots", "volumes")
                )
                remedy = (
                    "drain it, and delete its volumes" if standing.worker.reachable else "force gives them up"
                )
                raise SpaceError(
                    Code.CONFLICT, f"{name} alone has {has}; {remedy}", {"reason": "worker_in_use"}
                )
            if not force and _may_have_disks(db, name):
                message = f"{name} may have the disks of failed microVMs; boot or delete them, or use force"
                raise SpaceError(Code.CONFLICT, message, {"reason": "worker_in_use"})
            for each in sandboxes.depending_on(db, name):
                if operations.newest_open(db, each.id):
                    raise SpaceError(
                        Code.CONFLICT, f"{each.id} is still at work", retryable=True, retry_after=1
                    )
                moves.move(db, each, State.FAILED, times.now(), failure=_REMOVED, snapshot_id=None)
            snapshots.unlist(db, _unstored(db, name))
            for volume in volumes.on(db, name):
                unfetched = blobs.get(db, Kind.VOLUME.of(volume.id))  # since a restore
                (volumes.unsettle if unfetched else volumes.remove)(db, volume.id)
            sandboxes.leave(db, name)
            workers.remove(db, name)

        await self._db.write(record)
        await self._fleet.changed()
