"""Templates, their releases, and the references that name one."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass, field
from datetime import datetime

from spacebox.model import limits
from spacebox.model.apps import App
from spacebox.model.errors import excerpt, invalid
from spacebox.model.idle import IdlePolicy
from spacebox.model.shapes import Resources

_NAME = rf"(?!\.\.?(?:[:@]|$))[A-Za-z0-9._-]{{1,{limits.TEMPLATE_NAME_CHARACTERS}}}"
_TAG = rf"[A-Za-z0-9_][A-Za-z0-9_.-]{{0,{limits.TAG_CHARACTERS - 1}}}"
_REFERENCE = re.compile(rf"(?P<name>{_NAME})(?::(?P<tag>{_TAG})|@(?P<digest>sha256:[0-9a-f]{{12,64}}))?")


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


def check_tag(text: str) -> None:
    if not re.fullmatch(_TAG, text):
        raise invalid(f"{excerpt(text)} is not a tag, which matches {_TAG}", "tag")


@dataclass(frozen=True)
class Layer:
    digest: str
    """Of its tar."""
    size_bytes: int


@dataclass(frozen=True)
class Image:
    """What a release is to a guest: its layers, lowest first, and the defaults of its commands."""

    layers: tuple[str, ...]
    user: str
    env: dict[str, str]
    workdir: str | None = None
    sudo: bool = False
    shell: tuple[str, ...] = ()
    """For the RUN of a Dockerfile that builds on it."""
    apps: tuple[App, ...] = ()

    @property
    def digest(self) -> str:
        # Settings at their default are left out, so that a new setting changes no existing digest.
        content = {name: value for name, value in asdict(self).items() if value}
        return "sha256:" + hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Release:
    image: Image
    arch: str
    size_bytes: int
    built_at: datetime
    packages: dict[str, str]


@dataclass(frozen=True)
class Input:
    """One thing that went into a release."""

    step: str
    digest: str | None = None
    """Of a base, or of all the files that were copied."""
    files: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Defaults:
    """For a create that leaves them out."""

    resources: Resources = field(default_factory=Resources)
    idle: tuple[IdlePolicy | None] | None = None
    """Wrapped, since None is one of its values."""


@dataclass(frozen=True)
class Template:
    name: str
    description: str
    releases: tuple[Release, ...]
    tags: dict[str, str]
    created_at: datetime
    updated_at: datetime
    system: bool
    defaults: Defaults
