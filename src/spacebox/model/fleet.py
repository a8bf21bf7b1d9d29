"""Workers as control knows them, and the rule that chooses one."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from spacebox.model.egress.credentials import Declared
from spacebox.model.errors import Code, SpaceError, excerpt, invalid
from spacebox.model.sandboxes import Sandbox
from spacebox.model.shapes import RuntimeName, Shape, Size

# The worker of `spacebox serve`, beside which there is no other.
LOCAL = "local"

_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")
# By how much of its memory a worker may be fuller than another, and still be chosen for what it has.
_FOR_SNAPSHOT, _FOR_SLOT, _FOR_BASE, _FOR_LAYERS = 0.5, 0.2, 0.1, 0.1


class Mode(StrEnum):
    OPEN = "open"
    CORDONED = "cordoned"
    DRAINING = "draining"


class Feature(StrEnum):
    """Whatever an older worker would ignore gets a word here."""

    INTERCEPTION = "interception"
    CREDENTIALS = "credentials"
    PACKAGES = "packages"
    VOLUMES = "volumes"
    APPS = "apps"
    BUILDS = "builds"
    APPROVALS = "approvals"
    WEBHOOKS = "webhooks"


def secret_feature(name: str) -> str:
    return f"secret:{name}"


@dataclass(frozen=True)
class Offer:
    node_id: str
    version: str
    runtimes: tuple[RuntimeName, ...]
    lacking: dict[RuntimeName, str]
    """The runtimes that it cannot offer, each with the cause."""
    features: tuple[str, ...]
    largest: Size
    machine: str
    """A snapshot's memory is restored only where this is the same."""
    programs: dict[str, str]
    """The digests of its runtimes' programs, by name."""


@dataclass(frozen=True)
class Pooled:
    key: str
    size: Size
    ready: int


@dataclass(frozen=True)
class Load:
    most_mib: int = 1
    promised_mib: int = 0
    is_short: bool = False
    """Of free memory or disk."""
    pools: tuple[Pooled, ...] = ()
    """Those that have a base snapshot."""
    layers: tuple[str, ...] = ()
    """Of its newest ones, as `short` gives them."""

    def has_room(self, shape: Shape) -> bool:
        return not self.is_short and self.promised_mib + shape.size.memory_mib <= self.most_mib


def short(digest: str) -> str:
    return digest.removeprefix("sha256:")[:10]


@dataclass(frozen=True)
class Worker:
    id: str
    created_at: datetime
    address: str = ""
    public_key: str = ""
    mode: Mode = Mode.OPEN
    reachable: bool = False
    offer: Offer | None = None
    load: Load = field(default_factory=Load)
    programs: tuple[str, ...] = ()
    """Of all its offers so far."""


@dataclass(frozen=True)
class Need:
    shape: Shape
    features: frozenset[str]
    layers: tuple[str, ...] = ()
    pools: tuple[str, ...] = ()
    """The keys of those that could serve it."""
    holder: str | None = None
    """Of its snapshot."""
    machine: str | None = None
    programs: tuple[str, ...] = ()
    """Those that the blob store does not have."""


def check_name(name: str) -> None:
    if name == LOCAL or not _NAME.fullmatch(name):
        raise invalid(
            f"a worker's name is a host name in lower case, other than {LOCAL}; got {excerpt(name)}"
        )


def features_of(sandbox: Sandbox, declared: Iterable[Declared]) -> frozenset[str]:
    policy = sandbox.egress.policy
    used = {
        Feature.INTERCEPTION: policy.intercept,
        Feature.CREDENTIALS: policy.credential_rules,
        Feature.PACKAGES: policy.allow_packages,
        Feature.APPROVALS: policy.ask,
        Feature.VOLUMES: sandbox.spec.mounts,
        Feature.APPS: sandbox.image and sandbox.image.apps,
    }
    secrets = (each.name for each in declared if each.reference(sandbox.org_id).id in policy.reference_ids)
    return frozenset([*filter(used.get, used), *map(secret_feature, secrets)])


def obstacle(worker: Worker, need: Need) -> str | None:
    """What keeps it from ever honouring the need."""
    if (offer := worker.offer) is None:
        return "has not reported yet"
    if need.shape.runtime not in offer.runtimes:
        return f"cannot run {need.shape.runtime}"
    if lacking := need.features.difference(offer.features):
        return f"lacks the feature {min(lacking)}"
    if any(value > getattr(offer.largest, name) for name, value in vars(need.shape.size).items()):
        return "takes no sandbox of that size"
    if need.machine not in (None, offer.machine):
        return "has another CPU or kernel than the snapshot"
    if not set(worker.programs).issuperset(need.programs):
        return "lacks the runtime's version that made the snapshot"
    return None


def hindrance(worker: Worker, need: Need) -> str | None:
    """What keeps it from taking a sandbox now."""
    if worker.offer and not worker.reachable:
        return "is unreachable"
    return obstacle(worker, need) or (None if worker.mode is Mode.OPEN else f"is {worker.mode}")


def best(workers: Sequence[Worker], need: Need) -> Worker:
    """A full one comes last. It has the last word, and says why."""

    def rank(worker: Worker) -> tuple[bool, float]:
        load = worker.load
        pools = [each for each in load.pools if each.key in need.pools]
        cached = sum(short(each) in load.layers for each in need.layers) / max(1, len(need.layers))
        bonus = _FOR_SNAPSHOT * (worker.id == need.holder) + _FOR_LAYERS * cached
        bonus += _FOR_BASE * bool(pools) + _FOR_SLOT * any(each.ready for each in pools)
        share = (load.promised_mib + need.shape.size.memory_mib) / max(1, load.most_mib)
        return not load.has_room(need.shape), share - bonus

    return min(workers, key=rank)


def no_worker(workers: Iterable[Worker], need: Need) -> SpaceError:
    causes = sorted({hindrance(each, need) or "has no room" for each in workers})
    why = "each one " + ", or ".join(causes) if causes else "none has joined"
    return SpaceError(
        Code.CAPACITY_UNAVAILABLE, f"no worker can take the sandbox: {why}", {"reason": "no_worker"}
    )


def unreachable(what: str = "the sandbox's worker") -> SpaceError:
    details = {"reason": "worker_unreachable"}
    message = f"{what} is unreachable. Wait for it, or give it up with `spacebox recover`"
    return SpaceError(Code.SERVICE_UNAVAILABLE, message, details, retry_after=5)


@dataclass(frozen=True)
class Reservation:
    """A pod that holds room for one instance: a sandbox's, or a pool's slot."""

    name: str
    vcpu: int
    memory_mib: int
    only_on: str | None = None
    not_on: tuple[str, ...] = ()
    sandbox_id: str | None = None
    generation: int = 0
    made: bool = False
    worker_id: str | None = None
    """Where the scheduler has put it."""
    problem: str | None = None
    evicted: bool = False
