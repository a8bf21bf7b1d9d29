"""What goes between workers and the blob store. A parcel is named KIND/NAME."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from spacebox.model.errors import Code, SpaceError

# In the details of a worker's refusal: what it lacks, with spaces between.
LACKING = "parcels"
# A worker runs these as root. Every other program runs in a guest.
HOST_PROGRAMS = ("runsc", "firecracker")


class Kind(StrEnum):
    LAYER = "layer"
    PROGRAM = "program"
    DRIVE = "drive"
    SNAPSHOT = "snapshot"
    VOLUME = "volume"

    def of(self, name: str) -> str:
        return f"{self}/{name}"


def split(parcel: str) -> tuple[Kind, str]:
    kind, _, name = parcel.partition("/")
    return Kind(kind), name


@dataclass(frozen=True)
class Saved:
    """What a snapshot says of itself."""

    generation: int | None
    """None for one that is shared."""
    size_bytes: int
    has_memory: bool
    has_disk: bool
    machine: str
    host_programs: tuple[str, ...]
    """Digests."""
    needs: tuple[str, ...]
    """Its guest's programs and drives, as parcels."""


@dataclass(frozen=True)
class Blob:
    """An object in the blob store. No key is used twice, so a removal cannot hit a later upload."""

    key: str
    created_at: datetime
    parcel: str | None = None
    """None while it is on its way, and once it is to go."""
    checksum: str = ""
    size_bytes: int = 0
    sandbox_id: str | None = None
    """Whose own snapshot it is."""
    saved: Saved | None = None
    drop_at: datetime | None = None
    vouched: bool = False
    """A worker had this program before it ran any tenant's code, so others may run it as root."""


def store_away(cause: object) -> SpaceError:
    details = {"reason": "blob_store_unavailable"}
    return SpaceError(
        Code.SERVICE_UNAVAILABLE, f"the blob store is unavailable: {cause}", details, retry_after=5
    )
