"""Every fixed limit on input, and the checks that apply them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from spacebox.model.errors import excerpt, invalid

KIB = 1024
MIB = 1024 * KIB

BODY_BYTES = 2 * MIB
NAME_BYTES = 256
PASSWORD_BYTES = 1024
ARGV_ENTRIES = 4096
ARGV_BYTES = 256 * KIB
PATH_BYTES = 4096
PROCESS_ID_BYTES = 128
IDEMPOTENCY_KEY_CHARACTERS = 1024
PAGE_DEFAULT = 100
PAGE_ITEMS = 1000
PAGE_BYTES = 8 * MIB
MIN_MEMORY_MIB = 128
IDLE_STAGES = 100
STREAMS_PER_SANDBOX = 512
STREAMS_PER_ORGANIZATION = 5000
CALLS_PER_SANDBOX = 64
UNAUTHENTICATED_SOCKETS = 64
SOCKET_FRAME_BYTES = MIB
HEAD_SECONDS = 30
HEADER_BYTES = 64 * KIB
POLICY_ENTRIES = 1024
ENTRY_PORTS = 64
CREDENTIAL_RULES = 64
RULE_BINDINGS = 8
SECRETS_PER_HOST = 16
RULE_METHODS = 32
PATH_PREFIX_BYTES = 2048
SECRET_BYTES = 8 * KIB
SECRETS_PER_ORGANIZATION = 1000
EGRESS_EVENTS = 10_000
FILE_BYTES = 16 * MIB
BATCH_FILES = 256
BATCH_BYTES = 3 * MIB
LISTED_FILES = 10_000
LISTING_BYTES = 16 * MIB
FILE_ATTRIBUTES = 128
FILE_ATTRIBUTE_BYTES = 4 * KIB
UPLOADED_PARTS = 10_000
TRACKED_ROOTS = 16
GLOBS = 64
GLOB_BYTES = 256
TRANSFERS_PER_SANDBOX = 32
LARGE_BODIES_PER_ORGANIZATION = 8
STALL_SECONDS = 60
EXPOSURES = 256
TUNNELS_PER_SANDBOX = 256
FORKS = 100
SNAPSHOTS_PER_SANDBOX = 100
PERIODIC_SNAPSHOTS = 2
VOLUMES_PER_SANDBOX = 8
VOLUMES_PER_ORGANIZATION = 1000
MIN_VOLUME_MIB = 16
QUEUED_CREATES = 10_000
QUEUE_SECONDS = 24 * 3600
TOKENS_PER_SANDBOX = 1000
HOOK_SECONDS = 30
STOP_GRACE_SECONDS = 10
DOCKERFILE_BYTES = 256 * KIB
INSTRUCTIONS = 1000
LAYERS = 127
MANIFEST_BYTES = 4 * MIB
FETCH_SECONDS = 3600
STEP_SECONDS = 3600
BUILD_LOG_BYTES = 4 * MIB
BUILD_LOG_PAGE = 100
BUILDS_AT_ONCE = 4
OPEN_BUILDS = 100
UPLOADS = 16
NAMED_UPLOADS = 256
HASHED_FILES = 1000
TEMPLATES_PER_ORGANIZATION = 1000
TAGS = 100
UNUSED_RELEASES = 20
CACHE_ENTRIES = 10_000
REGISTRY_LOGINS = 100
TRIMMINGS = 50
INPUT_BYTES = 2 * MIB
APPS = 16
APPS_BYTES = 256 * KIB
APP_SECONDS = 60
START_COMMAND_SECONDS = 600
POOLS = 256
POOL_SLOTS = 1000

IDEMPOTENCY_LIFETIME = timedelta(hours=24)
SESSION_LIFETIME = timedelta(hours=24)
UNFINISHED_SESSION_LIFETIME = timedelta(days=30)
ATTACHMENT_TOKEN_LIFETIME = timedelta(minutes=5)
SCOPED_TOKEN_LIFETIME = timedelta(hours=24)
PREVIEW_LINK_LIFETIME = timedelta(days=7)
LOGIN_LIFETIME = timedelta(days=7)
OPERATION_LIFETIME = timedelta(days=7)
UPLOAD_LIFETIME = timedelta(hours=1)
BUILD_LIFETIME = timedelta(days=30)
EGRESS_EVENT_LIFETIME = timedelta(days=7)


@dataclass(frozen=True)
class MapLimits:
    entries: int
    key_bytes: int
    value_bytes: int
    total_bytes: int


ENV = MapLimits(256, 128, 8192, 65536)
METADATA = MapLimits(64, 128, 1024, 16384)

MetadataValue = str | bool | int

_ENV_KEY = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_WINDOWS_PATH = re.compile(r"[A-Za-z]:([\\/]|$)|\\\\")


def check_text(text: str, most: int, field: str, what: str | None = None) -> int:
    """Refuse a NUL, broken Unicode and excess length; return the length in bytes."""
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise invalid(f"{what or field} is not valid Unicode: it has a lone surrogate", field) from None
    if "\0" in text:
        raise invalid(f"{what or field} contains a NUL", field)
    if size > most:
        raise invalid(f"{what or field} has {size} bytes; the limit is {most}", field)
    return size


def check_label(text: str, most: int, field: str) -> None:
    """For text that must be present and printable."""
    if not text or _CONTROL.search(text):
        raise invalid(f"{field} must not be empty or contain a control character", field)
    check_text(text, most, field)


def check_range(value: int, least: int, most: int, field: str) -> None:
    if not least <= value <= most:
        raise invalid(f"{field} must be between {least} and {most}", field)


def _check_map(values: Mapping[str, str], limits: MapLimits, field: str) -> None:
    if len(values) > limits.entries:
        raise invalid(f"{field} has {len(values)} entries; the limit is {limits.entries}", field)
    total = 0
    for key, value in values.items():
        if not key:
            raise invalid(f"{field} has an empty key", field)
        total += check_text(key, limits.key_bytes, field, f"a key of {field}")
        total += check_text(value, limits.value_bytes, field, f"the value of {excerpt(key)} in {field}")
    if total > limits.total_bytes:
        raise invalid(f"{field} has {total} bytes in all; the limit is {limits.total_bytes}", field)


def check_sandbox_env(env: Mapping[str, str]) -> None:
    _check_map(env, ENV, "env")
    for key in env:
        if "=" in key:
            raise invalid(f"the variable name {excerpt(key)} contains '='", "env")


def check_command_env(env: Mapping[str, str]) -> None:
    _check_map(env, ENV, "env")
    for key in env:
        if not _ENV_KEY.fullmatch(key):
            raise invalid(f"the variable name {excerpt(key)} does not match {_ENV_KEY.pattern}", "env")


def metadata_text(value: MetadataValue) -> str:
    """A value as a filter spells it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def check_metadata(metadata: Mapping[str, MetadataValue]) -> None:
    for key, value in metadata.items():
        if isinstance(value, int) and not -(2**63) <= value < 2**63:
            raise invalid(f"the value of {excerpt(key)} in metadata does not fit 64 bits", "metadata")
    _check_map({key: metadata_text(value) for key, value in metadata.items()}, METADATA, "metadata")


def check_argv(argv: Sequence[str], field: str = "command") -> None:
    if not 1 <= len(argv) <= ARGV_ENTRIES:
        raise invalid(f"{field} must have 1 to {ARGV_ENTRIES} entries", field)
    if not argv[0]:
        raise invalid(f"the first entry of {field}, the program, is empty", field)
    check_text(" ".join(argv), ARGV_BYTES, field)


def check_guest_path(path: str, field: str) -> None:
    check_label(path, PATH_BYTES, field)
    if _WINDOWS_PATH.match(path):
        raise invalid(f"{field} is a path in the sandbox, not a Windows path", field)


def check_file_path(path: bytes, field: str) -> None:
    """Any name that Linux takes. One that looks like Windows' needs a `./` in front."""
    if not 1 <= len(path) <= PATH_BYTES or b"\0" in path:
        raise invalid(f"{field} must have 1 to {PATH_BYTES} bytes, and no NUL", field)
    if _WINDOWS_PATH.match(path.decode("latin-1")):
        raise invalid(f"{field} is a path in the sandbox, not a Windows path", field)
