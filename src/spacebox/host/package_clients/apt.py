"""Finds apt's mirrors: the host's by asking apt, and a template's in its files."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from urllib.parse import unquote

from spacebox.host.package_clients import urls
from spacebox.host.package_clients.asking import Findings, NoAnswerError, User
from spacebox.host.package_clients.urls import Origin

_MOST_BYTES = 1 << 20
_MIRROR_LIST = "mirror+file:"


def _origins(uris: Iterable[str], read: Callable[[str], str]) -> list[Origin]:
    found = []
    for uri in dict.fromkeys(uris):
        if uri.startswith(_MIRROR_LIST):  # as in Debian's cloud images
            path = "/" + unquote(uri.removeprefix(_MIRROR_LIST)).strip("/")
            found += re.findall(r"(?m)^https?://\S+", read(path))
        else:
            found.append(re.sub(r"^mirror(\+|(?=:))", lambda lead: "" if lead[1] else "http", uri))
    return urls.origins(found)


def learn(user: User) -> Findings:
    if not (apt := user.find("apt-get")):
        raise NoAnswerError("this host has no apt-get on its PATH, so only the templates' mirrors are known")
    listing = user.ask([apt, "indextargets", "--no-release-info", "--format", "$(REPO_URI)"])
    return Findings(_origins(listing.split(), user.read))


def _inside(root: Path, path: str) -> Path | None:
    real = Path(os.path.realpath(root / path.lstrip("/"))) if "\0" not in path else None
    return real if real and real.is_relative_to(os.path.realpath(root)) else None


def _read(root: Path, path: str) -> str:
    if not (real := _inside(root, path)) or not real.is_file():
        return ""
    with real.open("rb") as file:
        return file.read(_MOST_BYTES).decode(errors="replace")


def _one_line_uris(text: str) -> list[str]:
    return re.findall(r"(?m)^[ \t]*deb(?:-src)?[ \t]+(?:\[[^\]\n]*\][ \t]*)?([^\s#]+)", text)


def _deb822_uris(text: str) -> list[str]:
    found = []
    for stanza in re.split(r"\n\s*\n", re.sub(r"(?m)^#.*\n?", "", text)):
        stanza = re.sub(r"\n[ \t]", " ", stanza)
        if not re.search(r"(?mi)^Enabled:\s*(no|false|off|disable|without|0)\s*$", stanza):
            found += " ".join(re.findall(r"(?mi)^URIs:(.*)", stanza)).split()
    return found


def of_templates(roots: Sequence[Path]) -> Findings:
    uris = []
    for root in roots:
        uris += _one_line_uris(_read(root, "/etc/apt/sources.list"))
        folder = _inside(root, "/etc/apt/sources.list.d")
        for name in sorted(os.listdir(folder)) if folder and folder.is_dir() else ():
            if parse := {".list": _one_line_uris, ".sources": _deb822_uris}.get(Path(name).suffix):
                uris += parse(_read(root, f"/etc/apt/sources.list.d/{name}"))
    return Findings(_origins(uris, lambda path: "\n".join(_read(root, path) for root in roots)))
