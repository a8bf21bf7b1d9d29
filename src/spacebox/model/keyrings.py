"""The keys that a rotation replaces, and the steps of that."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from spacebox.model.errors import unmet

FORMAT = 1
# A request may have sealed a value just before the rotation, and not have stored it yet.
LEAST_OVERLAP = timedelta(minutes=1)
_MOST_KEYS = 8  # Limit on requests: Keys for secrets that overlap
_MOST_RETIRED = 16


@dataclass(frozen=True)
class Ring:
    format: int = FORMAT
    serial: int = 0
    sealing: tuple[str, ...] = field(default=(), repr=False)
    """In hex, newest first. An empty one stands for the master key alone."""
    sealing_rotated_at: datetime | None = None
    sealing_overlaps_until: datetime | None = None
    authority: str = field(default="", repr=False)
    """The CA that signs, with its key. Empty for the installation's first."""
    successor: str = field(default="", repr=False)
    authority_rotated_at: datetime | None = None
    authority_overlaps_until: datetime | None = None
    retired: tuple[str, ...] = ()
    """The certificates of earlier CAs, which a guest that wakes may still trust."""
    announced: bool = True
    """Whether every live sandbox has an operation that brings it the CAs as they are."""

    def with_sealing_key(self, key: str, now: datetime, overlap: timedelta) -> "Ring":
        if len(self.sealing) >= _MOST_KEYS:
            raise unmet(f"{_MOST_KEYS} keys for secrets overlap already; wait for the end of that")
        return replace(
            self,
            sealing=(key, *(self.sealing or [""])),
            sealing_rotated_at=now,
            sealing_overlaps_until=now + max(overlap, LEAST_OVERLAP),
        )

    def without_old_sealing_keys(self) -> "Ring":
        return replace(self, sealing=self.sealing[:1], sealing_overlaps_until=None)

    def _retiring(self, certificate: str | None) -> "Ring":
        retired = tuple(filter(None, (certificate, *self.retired)))[:_MOST_RETIRED]
        return replace(self, retired=retired, announced=False)

    def with_successor(self, pem: str, replaced: str | None, now: datetime, overlap: timedelta) -> "Ring":
        """`replaced` is the certificate of a successor that now will never sign."""
        changed = replace(
            self, successor=pem, authority_rotated_at=now, authority_overlaps_until=now + overlap
        )
        return changed._retiring(replaced)

    def after_succession(self, certificate: str) -> "Ring":
        changed = replace(self, authority=self.successor, successor="", authority_overlaps_until=None)
        return changed._retiring(certificate)
