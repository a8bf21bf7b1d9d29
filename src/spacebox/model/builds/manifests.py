"""Reads an image's indexes, manifests and configuration. All of them are hostile."""

import hashlib
import json
import posixpath
import re
from dataclasses import dataclass
from typing import Any, TypeVar

from spacebox.model import limits
from spacebox.model.errors import SpaceError, excerpt, unmet
from spacebox.model.templates import Image

T = TypeVar("T")

PLATFORM = "linux/amd64"

_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_NAMES = ("io.containerd.image.name", "org.opencontainers.image.ref.name")
_LAYER = re.compile(r".*[.]tar(?:[.+](?:gzip|zstd))?")


def bad_image(message: str) -> SpaceError:
    return unmet(message, "bad_image")


@dataclass(frozen=True)
class Blob:
    digest: str
    size_bytes: int

    @property
    def path(self) -> str:
        """In an OCI layout."""
        return f"blobs/{self.digest.replace(':', '/')}"


@dataclass(frozen=True)
class Manifest:
    config: Blob
    layers: tuple[Blob, ...]


@dataclass(frozen=True)
class Saved:
    """An image in the archive of `docker save`."""

    config: str
    layers: tuple[str, ...]


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def verified(data: bytes, digest: str, what: str) -> bytes:
    if digest_of(data) != digest:
        raise bad_image(f"the image's {what} does not match its digest {digest}")
    return data


def _typed(value: object, kind: type[T], what: str) -> T:
    if not isinstance(value, kind):
        raise bad_image(f"the image is malformed: its {what} is missing, or of the wrong type")
    return value


def _load(data: bytes, kind: type[T], what: str) -> T:
    try:
        return _typed(json.loads(data), kind, what)
    except (ValueError, RecursionError):
        raise bad_image(f"the image's {what} is not JSON") from None


def _list(value: object, kind: type[T], what: str) -> list[T]:
    return [_typed(each, kind, what) for each in _typed(value or [], list, what)]


def _digest(value: object) -> str:
    if not _DIGEST.fullmatch(text := _typed(value, str, "digest")):
        raise bad_image(f"the image has the digest {excerpt(text)}; only SHA-256 is supported")
    return text


def _blob(entry: dict[str, Any]) -> Blob:
    if not 0 <= (size := _typed(entry.get("size"), int, "size")) < 2**50:
        raise bad_image("the image has a part of an impossible size")
    return Blob(_digest(entry.get("digest")), size)


def _check_count(layers: list[Any]) -> None:
    if len(layers) > limits.LAYERS:
        raise bad_image(f"the image has {len(layers)} layers; the limit is {limits.LAYERS}")


def _platform(entry: dict[str, Any]) -> str:
    return f"{entry.get('os') or 'linux'}/{entry.get('architecture') or 'amd64'}"


def _wrong_platform(found: list[str]) -> SpaceError:
    return bad_image(f"the image is for {excerpt(', '.join(dict.fromkeys(found)))}, not for {PLATFORM}")


def _choose(named: list[tuple[T, list[str]]], wanted: str | None) -> T:
    found = [item for item, names in named if wanted is None or {wanted, f"{wanted}:latest"} & set(names)]
    if not found:  # some tools save a name with the registry that it was short for
        endings = f"/{wanted}", f"/{wanted}:latest"
        longer = [(item, name) for item, names in named for name in names if name.endswith(endings)]
        found = [item for item, _ in longer] if len({name for _, name in longer}) == 1 else []
    if not found or (wanted is None and len({name for _, names in named for name in names[:1]}) > 1):
        known = excerpt(", ".join(name for _, names in named for name in names))
        raise bad_image(f"name one of the archive's images: {known}")
    return found[0]


def _from_index(document: dict[str, Any], wanted: str | None) -> Blob:
    entries = _list(document["manifests"], dict, "index")
    platforms = [_platform(_typed(each.get("platform") or {}, dict, "platform")) for each in entries]
    fitting = [each for each, platform in zip(entries, platforms, strict=True) if platform == PLATFORM]
    if not fitting:
        raise _wrong_platform(platforms)

    def names(entry: dict[str, Any]) -> list[str]:
        notes = _typed(entry.get("annotations") or {}, dict, "annotations")
        return [str(notes[key]) for key in _NAMES if key in notes]

    return _blob(_choose([(each, names(each)) for each in fitting], wanted))


def read(data: bytes, wanted: str | None = None) -> Manifest | Blob:
    """Of an index, the entry to go on with."""
    document = _load(data, dict, "manifest")
    if "manifests" in document:
        return _from_index(document, wanted)
    if document.get("schemaVersion") != 2:
        raise bad_image("the image's manifest is not of schema 2; push it again with a current tool")
    _check_count(layers := _list(document.get("layers"), dict, "layers"))
    for layer in layers:
        if not _LAYER.fullmatch(kind := str(layer.get("mediaType"))[:256]):
            raise bad_image(f"the image has a layer of the type {excerpt(kind)}, which is no file system")
    return Manifest(_blob(_typed(document.get("config"), dict, "config")), tuple(map(_blob, layers)))


def read_saved(data: bytes, wanted: str | None) -> Saved:
    entries = _load(data, list, "manifest.json")
    named = [(each, _list(each.get("RepoTags"), str, "tags")) for each in _list(entries, dict, "manifest")]
    entry = _choose(named, wanted)
    _check_count(layers := _list(entry.get("Layers"), str, "layers"))
    return Saved(_typed(entry.get("Config"), str, "config"), tuple(layers))


def read_config(data: bytes) -> Image:
    """Its layers are the digests that they must have once they are decompressed."""
    document = _load(data, dict, "configuration")
    if _platform(document) != PLATFORM:
        raise _wrong_platform([_platform(document)])
    layers = _list(_typed(document.get("rootfs"), dict, "rootfs").get("diff_ids"), str, "diff_ids")
    config = _typed(document.get("config") or {}, dict, "configuration")
    env = dict(each.split("=", 1) for each in _list(config.get("Env"), str, "Env") if "=" in each)
    user = _typed(config.get("User") or "root", str, "User")
    workdir = posixpath.join("/", _typed(config.get("WorkingDir") or "/", str, "WorkingDir"))
    shell = tuple(_list(config.get("Shell"), str, "Shell"))
    try:
        limits.check_sandbox_env(env)
        limits.check_label(user, limits.NAME_BYTES, "User")
        limits.check_guest_path(workdir, "WorkingDir")
        limits.check_argv(shell or ("sh",), "Shell")
    except SpaceError as error:
        raise bad_image(f"the image's {error.message}") from None
    return Image(tuple(map(_digest, layers)), user, env, workdir, shell=shell)


def has_triggers(data: bytes) -> bool:
    """Of a configuration that has been read."""
    return bool((json.loads(data).get("config") or {}).get("OnBuild"))
