"""The calls by which a worker makes, reads and removes layers. One ends when its caller hangs up.

A worker keeps the layers that it has made for a `holder` until a Keep says that the holder is done.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from spacebox.model.builds.manifests import Manifest
from spacebox.model.templates import Layer
from spacebox.wire.grants import Grant

Stack = tuple[str, ...]
"""Layers, lowest first."""


@dataclass(frozen=True)
class Receive:
    """The tar comes on a socket that is passed along. Answered with a Layer."""

    holder: str
    call: Literal["receive"] = "receive"


@dataclass(frozen=True)
class Read:
    """Answered with a Content."""

    stack: Stack
    path: str
    call: Literal["read"] = "read"


@dataclass(frozen=True)
class Extract:
    """Make a layer of a tar that lies in another. Answered with a Layer."""

    holder: str
    within: str
    path: str
    checksum: str | None
    call: Literal["extract"] = "extract"


@dataclass(frozen=True)
class Remote:
    """An image in a registry."""

    reference: str
    plain: bool
    logins: dict[str, str] = field(repr=False)
    """user:password, by registry."""
    grant: Grant
    logged_as: str
    """Whose egress events its connections are."""


@dataclass(frozen=True)
class Look:
    """Answered with the Content of its manifest or index."""

    remote: Remote
    call: Literal["look"] = "look"


@dataclass(frozen=True)
class Pull:
    """Answered with a Pulled."""

    holder: str
    remote: Remote
    manifest: Manifest
    known: tuple[str, ...]
    """The blobs that are not needed."""
    call: Literal["pull"] = "pull"


@dataclass(frozen=True)
class Download:
    """Answered with a Layer that holds the one file, under `name`."""

    holder: str
    url: str
    name: str
    checksum: str | None
    grant: Grant
    logged_as: str
    call: Literal["download"] = "download"


@dataclass(frozen=True)
class Selection:
    stack: Stack
    patterns: tuple[str, ...]
    keeps_owners: bool
    unpacks: bool


@dataclass(frozen=True)
class Fingerprint:
    """Answered with Hashes."""

    selection: Selection
    call: Literal["fingerprint"] = "fingerprint"


@dataclass(frozen=True)
class Copy:
    """Answered with a Copied."""

    holder: str
    onto: Stack
    target: str
    selections: tuple[Selection, ...] = ()
    documents: dict[str, str] = field(default_factory=dict)
    owner: str | None = None
    mode: int | None = None
    own_group: bool = False
    """An owner with no group gets the one of its account, and not the one with its number."""
    call: Literal["copy"] = "copy"


@dataclass(frozen=True)
class Export:
    """Answered with a Layer of what the sandbox has changed."""

    holder: str
    sandbox_id: str
    generation: int
    call: Literal["export"] = "export"


def stack_key(stack: Sequence[str]) -> str:
    return hashlib.sha256(" ".join(stack).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Keep:
    """Remove every layer that is neither named here nor needed on this host."""

    layers: tuple[str, ...]
    stacks: tuple[str, ...]
    """The `stack_key` of each release, whose drive stays."""
    images: tuple[str, ...]
    """The digests of all that a sandbox can still be made from."""
    eras: tuple[str, ...]
    """What the name of each holder starts with, unless it belonged to a replica that is gone."""
    done: tuple[str, ...]
    call: Literal["keep"] = "keep"


Call = Receive | Read | Extract | Look | Pull | Download | Fingerprint | Copy | Export | Keep


@dataclass(frozen=True)
class Content:
    text: str | None
    """One character for each byte. None where there is no such file."""

    @property
    def data(self) -> bytes:
        return (self.text or "").encode("latin-1")


@dataclass(frozen=True)
class Pulled:
    config: Content
    layers: dict[str, Layer]
    """By the digests of their blobs."""


@dataclass(frozen=True)
class Hashes:
    whole: str
    """Of names, contents, modes and owners, and not of times."""
    files: dict[str, str]
    """The first of them."""


@dataclass(frozen=True)
class Copied:
    layer: Layer | None
    """None if nothing would change."""
