"""Where an image is pulled from, by the operator's rules."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from spacebox.model.builds import images
from spacebox.model.builds.images import ImageName
from spacebox.model.egress import addresses
from spacebox.model.egress.policy import Destination, Kind
from spacebox.model.errors import SpaceError, excerpt, forbidden, invalid

DEFAULT = "default"
"""Stands for the registry of a name that has none."""


@dataclass(frozen=True)
class Place:
    registry: str
    prefix: str = ""
    """Of its repositories, with a slash at the end."""
    plain: bool = False
    """It is reached without TLS."""

    @property
    def destination(self) -> Destination:
        host, port = (parts := urlsplit(f"//{self.registry}")).hostname or "", parts.port
        kind = Kind.IP if addresses.literal(host) else Kind.DOMAIN
        return Destination(kind, host, (port,) if port else (80, 443) if self.plain else (443,))


def check_registry(text: str) -> str:
    with suppress(SpaceError, ValueError):
        if text == DEFAULT or images.parse(f"{text}/any").registry == text.lower():
            urlsplit(f"//{text}").port  # noqa: B018 (reading it checks it)
            return text.lower()
    raise invalid(f"{excerpt(text)} is no registry: write HOST or HOST:PORT", "registry")


def read_place(text: str) -> Place:
    """[http://]HOST[:PORT][/PATH]"""
    registry, _, path = re.sub(r"(?i)^https?://", "", text).rstrip("/").partition("/")
    if path:
        images.parse(f"{check_registry(registry)}/{path}/any")
    return Place(check_registry(registry), path and f"{path}/", text.lower().startswith("http://"))


def read_mirror(text: str) -> tuple[str, Place]:
    """[REGISTRY=]PLACE"""
    registry, _, place = text.rpartition("=")
    if (mirror := read_place(place)).registry == DEFAULT:
        raise invalid("a mirror needs a host")
    return check_registry(registry or DEFAULT), mirror


@dataclass(frozen=True)
class Route:
    registry: str
    repository: str
    plain: bool
    trusted: Destination | None
    """The operator has named it, so it may have a private address."""

    def to(self, version: str) -> str:
        """A tag or a digest."""
        host = "" if self.registry == DEFAULT else f"{self.registry}/"
        return f"{host}{self.repository}{'@' if ':' in version else ':'}{version}"


def route(name: ImageName, allowed: Sequence[str] | None, mirrors: Sequence[str] | None) -> Route:
    registry = name.registry or DEFAULT
    places = [each for each in map(read_place, allowed or ()) if each.registry == registry]
    listed = next((each for each in places if f"{name.repository}/".startswith(each.prefix)), None)
    if allowed and not listed:
        raise forbidden(f"{name} is not from a registry that the operator allows (SPACE_IMAGE_REGISTRIES)")
    if mirror := dict(map(read_mirror, mirrors or ())).get(registry):
        official = "library/" if registry == DEFAULT and "/" not in name.repository else ""
        repository = mirror.prefix + official + name.repository
        return Route(mirror.registry, repository, mirror.plain, mirror.destination)
    if listed and registry != DEFAULT:
        return Route(registry, name.repository, listed.plain, listed.destination)
    return Route(registry, name.repository, plain=False, trusted=None)
