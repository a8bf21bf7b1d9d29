"""xterm.js, which the console's terminal needs. Like the runtimes, it comes from Debian."""

import shutil
from contextlib import suppress
from pathlib import Path

from spacebox.host.home import Home
from spacebox.host.progress import say
from spacebox.model.errors import SpaceError
from spacebox.provision import programs
from spacebox.provision.cache import recipe_of
from spacebox.provision.debian import SUITE, Debian
from spacebox.provision.parts import Parts
from spacebox.worker.installed import Installed, folder_of

_NAME = "terminal"
_PACKAGE = "node-xterm"
_FILES = ("xterm/lib/xterm.js", "xterm/css/xterm.css", "xterm-addon-fit/lib/xterm-addon-fit.js")
_IN_PACKAGE = Path("usr/share/nodejs")


def _fetch(debian: Debian, archive: Path, scratch: Path) -> None:
    say(f"fetching xterm.js from Debian {SUITE}, for the console")
    debian.bootstrap(["--variant=extract", f"--include={_PACKAGE}"], scratch / "root", scratch)
    (folder := scratch / _NAME).mkdir()
    for name in _FILES:
        shutil.copy(scratch / "root" / _IN_PACKAGE / name, folder)
    programs.pack(folder, archive)


def set_up(parts: Parts) -> None:
    """All else works without it."""
    try:
        parts.program(_NAME, recipe_of(SUITE, _PACKAGE, _FILES), parts.from_debian(_fetch), cached=True)
    except (SpaceError, OSError) as error:
        say(f"the console has no terminal until `spacebox setup` succeeds at this: {error}")


def files(home: Home) -> dict[str, str]:
    """A fleet's control has no set-up, and takes those of the host's own package."""
    with suppress(OSError, KeyError):
        folder = folder_of(home.programs, Installed.load(home).parts[_NAME].digest)
        return {each.name: each.read_text() for each in folder.iterdir()}
    with suppress(OSError):
        return {Path(name).name: ("/" / _IN_PACKAGE / name).read_text() for name in _FILES}
    return {}
