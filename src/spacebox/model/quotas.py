"""How much an organization may have."""

from dataclasses import dataclass

from spacebox.model.errors import Code, SpaceError
from spacebox.model.limits import MIB


@dataclass(frozen=True)
class Quotas:
    """None is no limit."""

    sandboxes: int | None = None
    memory_mib: int | None = None
    snapshot_mib: int | None = None
    volume_mib: int | None = None
    template_mib: int | None = None


@dataclass(frozen=True)
class Usage:
    sandboxes: int = 0
    memory_mib: int = 0
    snapshot_mib: int = 0
    volume_mib: int = 0
    template_mib: int = 0


_WORDS = {
    "sandboxes": "sandboxes",
    "memory_mib": "MiB of memory in running and paused sandboxes",
    "snapshot_mib": "MiB of snapshots",
    "volume_mib": "MiB of volumes",
    "template_mib": "MiB of templates",
}


def whole_mib(size_bytes: int) -> int:
    return -(-size_bytes // MIB)


def check(quotas: Quotas, used: Usage, wanted: Usage) -> None:
    for name, words in _WORDS.items():
        most, now, more = (getattr(each, name) for each in (quotas, used, wanted))
        if most is not None and more and now + more > most:
            message = f"the organization's quota is {most} {words}; it has {now}, and this needs {more} more"
            raise SpaceError(Code.QUOTA_EXCEEDED, message, {"quota": name})
