"""What set-up has put into a home: the programs that new instances get, and the system templates."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from spacebox.host import files
from spacebox.host.home import Home
from spacebox.model.errors import unmet
from spacebox.model.shapes import RuntimeName
from spacebox.wire import codec
from spacebox.wire.worker import SystemTemplate

_NOT_SET_UP = "it is not set up in this home"


@dataclass(frozen=True)
class Part:
    recipe: str
    """Changes when the part would be made differently."""
    digest: str
    version: str = ""
    size_bytes: int = 0


@dataclass(frozen=True)
class Verdict:
    """Whether Firecracker works on this host. Finding out takes seconds, so it is remembered."""

    fingerprint: str
    """Of all that could change it."""
    boot_id: str
    cause: str | None
    """Why it does not work."""
    remedy: str = ""
    hung: bool = False
    """The trial took its whole deadline, so it is not repeated unasked."""


@dataclass(frozen=True)
class Installed:
    parts: dict[str, Part] = field(default_factory=dict)
    templates: dict[str, SystemTemplate] = field(default_factory=dict)
    firecracker: Verdict | None = None
    format: int = 1

    @classmethod
    def load(cls, home: Home) -> "Installed":
        return codec.decode(cls, home.installed.read_bytes()) if home.installed.exists() else cls()

    def save(self, home: Home) -> None:
        files.replace(home.installed, codec.encode(self))

    def digests(self, *names: str) -> dict[str, str]:
        return {name: self.parts[name].digest for name in names}

    def lacking(self, allowed: Collection[RuntimeName]) -> dict[RuntimeName, str]:
        """The runtimes that a new sandbox cannot have, each with the cause."""
        causes = {}
        if self.firecracker is None or self.firecracker.cause:
            causes[RuntimeName.FIRECRACKER] = (self.firecracker and self.firecracker.cause) or _NOT_SET_UP
        if "runsc" not in self.parts:
            causes[RuntimeName.GVISOR] = _NOT_SET_UP
        forbidden = {RuntimeName.FIRECRACKER, RuntimeName.GVISOR}.difference(allowed)
        return causes | dict.fromkeys(forbidden, "SPACE_RUNTIMES forbids it")


def folder_of(root: Path, digest: str) -> Path:
    """A layer's, a program's or a drive's. The digest may come from control, so it is checked."""
    name = digest.removeprefix("sha256:")
    if len(name) != 64 or name.strip("0123456789abcdef"):
        raise ValueError(f"{digest!r} is not a SHA-256 digest")
    return root / name


def layer_folders(root: Path, stack: Iterable[str]) -> list[Path]:
    found = [folder_of(root, digest) for digest in stack]
    if lost := [folder for folder in found if not folder.is_dir()]:
        raise unmet(f"the layer sha256:{lost[0].name} is gone from this host", "layer_lost")
    return found
