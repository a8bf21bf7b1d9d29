"""What set-up has put into a home: the programs that new instances get, and the system templates."""

from dataclasses import dataclass, field
from pathlib import Path

from spacebox.host import files
from spacebox.host.home import Home
from spacebox.wire import codec
from spacebox.wire.worker import SystemTemplate
from spacebox.worker.records import Programs


@dataclass(frozen=True)
class Part:
    recipe: str
    """Changes when the part would be made differently."""
    digest: str


@dataclass(frozen=True)
class Installed:
    parts: dict[str, Part] = field(default_factory=dict)
    templates: dict[str, SystemTemplate] = field(default_factory=dict)
    runsc_version: str = ""
    format: int = 1

    @classmethod
    def load(cls, home: Home) -> "Installed":
        return codec.decode(cls, home.installed.read_bytes()) if home.installed.exists() else cls()

    def save(self, home: Home) -> None:
        files.replace(home.installed, codec.encode(self))

    @property
    def programs(self) -> Programs:
        return Programs(*(self.parts[name].digest for name in ("runsc", "interpreter", "agent")))


def folder_of(root: Path, digest: str) -> Path:
    """A layer's or a program's. The digest may come from control, so it is checked."""
    name = digest.removeprefix("sha256:")
    if len(name) != 64 or name.strip("0123456789abcdef"):
        raise ValueError(f"{digest!r} is not a SHA-256 digest")
    return root / name
