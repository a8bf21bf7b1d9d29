"""Snapshots that stand by themselves. The one that a suspend or a stop leaves is part of its sandbox."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from spacebox.model.sandboxes import SandboxSpec
from spacebox.model.shapes import Shape
from spacebox.model.templates import Image


class Retention(StrEnum):
    SANDBOX = "sandbox"
    """Until it or its sandbox is deleted."""
    KEPT = "kept"
    PERIODIC = "periodic"
    """The same as SANDBOX, and until there are newer ones."""
    NONE = "none"
    """Unlisted, and there only while a sandbox has yet to start from it."""


@dataclass(frozen=True)
class Origin:
    spec: SandboxSpec
    image: Image
    shape: Shape


@dataclass(frozen=True)
class Snapshot:
    id: str
    org_id: str
    sandbox_id: str
    label: str | None
    retention: Retention
    has_memory: bool
    origin: Origin
    created_at: datetime
    ready: bool = False
    size_bytes: int = 0
    worker_id: str | None = None
    """Who has made it."""
