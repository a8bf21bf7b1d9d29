"""Puts the host's certificates and client settings into the guest. A disk in disorder only loses them."""

import os
import stat

from spacebox.guest import boot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spacebox.guest.command import Json

# So that they outlast a run of update-ca-certificates.
_ANCHORS = "/usr/local/share/ca-certificates/spacebox.crt"
_OTHER_BUNDLES = ("/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem")
_END = b"-----END CERTIFICATE-----"
_FILE_BYTES = 4 * 1024 * 1024

_bundles: set[str] = set()
_authorities: set[bytes] = set()


def _read(path: str) -> bytes:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            return file.read(min(status.st_size, _FILE_BYTES)) if stat.S_ISREG(status.st_mode) else b""
    except OSError:
        return b""


def _write(path: str, content: bytes) -> None:
    """Whole or not at all, since a client may be reading it."""
    path = os.path.realpath(path)
    if _read(path) == content:
        if content:
            boot.note_own(path)
        return
    partial = f"{path}.{os.urandom(4).hex()}"
    try:
        os.makedirs(os.path.dirname(path), 0o755, exist_ok=True)
        with open(partial, "xb") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(content)
        os.rename(partial, path)
        boot.note_own(path)
    except OSError:
        if os.path.lexists(partial):
            os.unlink(partial)


def _blocks(certificates: str) -> list[bytes]:
    return [part.strip() + b"\n" + _END + b"\n" for part in certificates.encode().split(_END)[:-1]]


def _without(content: bytes, blocks: list[bytes] | set[bytes]) -> bytes:
    for block in blocks:
        content = content.replace(block, b"")
    return content


def _trust(certificates: str, retired: str, bundle: str) -> None:
    blocks = _blocks(certificates)
    present = {path: _read(path) for path in dict.fromkeys(map(os.path.realpath, (bundle, *_OTHER_BUNDLES)))}
    _bundles.update(present)
    base = next(filter(None, present.values()), b"")
    for number, (path, content) in enumerate(present.items()):
        if content or not number:
            content = _without(content or base, _blocks(retired)).rstrip(b"\n") + b"\n"
            _write(path, content + b"".join(block for block in blocks if block not in content))
    _write(_ANCHORS, certificates.encode())


def install(equipment: "Json") -> None:
    try:
        _authorities.update(_blocks(equipment.get("authority", "")))
        if equipment["certificates"]:
            _trust(equipment["certificates"], equipment.get("retired", ""), equipment["bundle"])
        for path, text in equipment["files"].items():
            _write(path, text.encode())
    except OSError:
        return


def is_a_link_to_ours(path: str) -> bool:
    """As update-ca-certificates makes them."""
    return path.startswith("/etc/ssl/certs/") and os.path.realpath(path) == _ANCHORS and boot.is_own(_ANCHORS)


def withdraw() -> dict[str, bytes]:
    """Takes the gateway's CA out of the bundles that a command has made anew. Returns those as they were."""
    before = {path: _read(path) for path in _bundles if not boot.is_own(path)}
    changed = {
        path: content for path, content in before.items() if any(each in content for each in _authorities)
    }
    put_back({path: _without(content, _authorities) for path, content in changed.items()})
    return changed


def put_back(bundles: dict[str, bytes]) -> None:
    for path, content in bundles.items():
        _write(path, content)
        boot.disown(path)
