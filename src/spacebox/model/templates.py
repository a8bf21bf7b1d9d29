"""Templates, their releases, and the references that name one."""

import hashlib
import json
import re
from dataclasses import dataclass
from datetime import datetime

from spacebox.model.errors import excerpt, invalid

_NAME = r"(?!\.\.?(?:[:@]|$))[A-Za-z0-9._-]{1,255}"
_REFERENCE = re.compile(
    rf"(?P<name>{_NAME})"
    r"(?::(?P<tag>[A-Za-z0-9_][A-Za-z0-9_.-]{0,127})|@(?P<digest>sha256:[0-9a-f]{12,64}))?"
)


@dataclass(frozen=True)
class Reference:
    name: str
    tag: str | None
    digest_prefix: str | None


def parse_reference(text: str) -> Reference:
    match = _REFERENCE.fullmatch(text) if len(text) <= 384 else None
    if match is None:
        raise invalid(
            f"{excerpt(text)} is not a template: use name, name:tag or name@sha256:<12-64 hex digits>",
            "template",
        )
    return Reference(match["name"], None if match["digest"] else match["tag"] or "latest", match["digest"])


def check_name(text: str) -> None:
    if not re.fullmatch(_NAME, text):
        raise invalid(f"{excerpt(text)} is not a template name")


@dataclass(frozen=True)
class Image:
    """What a release is to a guest: its layers, lowest first, and the defaults of its commands."""

    layers: tuple[str, ...]
    user: str
    env: dict[str, str]
    workdir: str | None = None
    sudo: bool = False

    @property
    def digest(self) -> str:
        # Settings at their default are left out, so that a new setting changes no existing digest.
        content = {name: value for name, value in vars(self).items() if value}
        return "sha256:" + hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Release:
    image: Image
    arch: str
    size_bytes: int
    built_at: datetime
    packages: dict[str, str]


@dataclass(frozen=True)
class Template:
    name: str
    description: str
    releases: tuple[Release, ...]
    tags: dict[str, str]
    created_at: datetime
    updated_at: datetime
