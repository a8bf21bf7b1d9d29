"""The calls by which parcels go to and from a worker."""

from dataclasses import dataclass
from typing import Literal

from spacebox.model.parcels import Saved

CHUNK_BYTES = 1024 * 1024


@dataclass(frozen=True)
class Send:
    """Answered with a socket. On it come an OK with the Contents, the DATA, and an END or an ERROR."""

    parcel: str
    call: Literal["send"] = "send"


@dataclass(frozen=True)
class Contents:
    saved: Saved | None = None


@dataclass(frozen=True)
class Take:
    """What a Send gave comes on a socket that is passed along."""

    parcel: str
    checksum: str
    host_programs: tuple[str, ...] = ()
    """Those that a snapshot may have this host run."""
    call: Literal["take"] = "take"


@dataclass(frozen=True)
class Require:
    """Fails unless all are here."""

    parcels: tuple[str, ...]
    call: Literal["require"] = "require"


@dataclass(frozen=True)
class Spare:
    """The blob store has these, so their copies may go. With the disk that each takes."""

    parcels: dict[str, int]
    call: Literal["spare"] = "spare"


Call = Send | Take | Require | Spare
