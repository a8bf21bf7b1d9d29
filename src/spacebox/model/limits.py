"""The fixed limits on input, and the checks that apply them.

The comments become docs/limits.md. So does `# Limit on GROUP: WHAT` behind a number that one module keeps.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from spacebox.model.errors import excerpt, invalid

KIB = 1024
MIB = 1024 * KIB

# Requests
BODY_BYTES = 2 * MIB  # A JSON body, but for those of file writes
JSON_DEPTH = 201  # Its nesting, which the parser fixes
HEADER_BYTES = 64 * KIB  # A request's head
HEAD_SECONDS = 30  # The time to send it
HELD_REPLY_SECONDS = 60  # The hold of `Prefer: wait`; a longer one is cut to it
SOCKET_FRAME_BYTES = MIB  # A WebSocket message
UNAUTHENTICATED_SOCKETS = 64  # WebSockets of one address that have yet to send a token
LARGE_BODIES_PER_ORGANIZATION = 8  # Large bodies of an organization at a time
STALL_SECONDS = 60  # A pause in a transfer
NAME_BYTES = 256  # A name or an email address
PASSWORD_BYTES = 1024  # A password
IDEMPOTENCY_KEY_CHARACTERS = 1024  # The characters of an idempotency key
SEARCH_BYTES = 256  # A search
PAGE_DEFAULT = 100  # The items of a page, by default
PAGE_ITEMS = 1000  # The items of a page
PAGE_BYTES = 8 * MIB  # A page, which then has fewer items
MCP_CALLS = 64  # MCP calls of an organization at a time
OVERLAP_SECONDS = 3600  # A rotation's overlap, by default
MOST_OVERLAP_SECONDS = 30 * 24 * 3600  # A rotation's overlap
JOIN_TOKEN_SECONDS = 86400  # A join token's life
JOIN_TOKEN_USES = 10000  # Its uses

# Sandboxes
MIN_MEMORY_MIB = 128  # The least memory, in MiB
IDLE_STAGES = 100  # Stages of an idle policy
FORKS = 100  # Copies in one fork
SNAPSHOTS_PER_SANDBOX = 100  # A sandbox's checkpoints
PERIODIC_SNAPSHOTS = 2  # Periodic ones that are kept beside those
VOLUMES_PER_SANDBOX = 8  # A sandbox's volumes
VOLUMES_PER_ORGANIZATION = 1000  # An organization's volumes
MIN_VOLUME_MIB = 16  # The least size of one, in MiB
QUEUED_CREATES = 10_000  # An organization's queued creates
QUEUE_SECONDS = 24 * 3600  # The wait in that queue
TOKENS_PER_SANDBOX = 1000  # A sandbox's scoped tokens
HOOK_SECONDS = 30  # A restore hook
STOP_GRACE_SECONDS = 10  # A stop's wait for processes
POOLS = 256  # A worker's pools
POOL_SLOTS = 1000  # A pool's slots

# Commands and ports
ARGV_ENTRIES = 4096  # A command's arguments
ARGV_BYTES = 256 * KIB  # All of them together
PROCESS_ID_BYTES = 128  # A process's id
CALLS_PER_SANDBOX = 64  # Calls to a sandbox at a time
STREAMS_PER_SANDBOX = 512  # A sandbox's open streams
STREAMS_PER_ORGANIZATION = 5000  # An organization's open streams
EXPOSURES = 256  # A sandbox's ports, open or closed
TUNNELS_PER_SANDBOX = 256  # Connections to them at a time

# Files
PATH_BYTES = 4096  # A path
FILE_BYTES = 16 * MIB  # A file in JSON; streamed ones have no limit
BATCH_FILES = 256  # Files in a batch
BATCH_BYTES = 3 * MIB  # All of them together
LISTED_FILES = 10_000  # Entries in one listing
LISTING_BYTES = 16 * MIB  # The size of one
FILE_ATTRIBUTES = 128  # A file's attributes, through E2B's API
FILE_ATTRIBUTE_BYTES = 4 * KIB  # Their size
UPLOADED_PARTS = 10_000  # Files in one upload, through E2B's API
TRACKED_ROOTS = 16  # Roots whose changes are tracked
GLOBS = 64  # Globs in one request
GLOB_BYTES = 256  # A glob
TRANSFERS_PER_SANDBOX = 32  # A sandbox's transfers at a time

# Egress
POLICY_ENTRIES = 1024  # Entries in each list of a policy
ENTRY_PORTS = 64  # An entry's ports
CREDENTIAL_RULES = 64  # A policy's credential rules
RULE_BINDINGS = 8  # A rule's bindings
RULE_METHODS = 32  # A rule's methods
PATH_PREFIX_BYTES = 2048  # A rule's path, or a webhook's URL
SECRETS_PER_HOST = 16  # Credentials for one host
SECRET_BYTES = 8 * KIB  # A secret
SECRETS_PER_ORGANIZATION = 1000  # An organization's secrets
EGRESS_EVENTS = 10_000  # A sandbox's events that are kept
PENDING_APPROVALS = 16  # A sandbox's open approvals
ASK_SECONDS = 300  # The wait for one, by default
MOST_ASK_SECONDS = 3600  # The wait for one
WEBHOOKS = 16  # An organization's webhooks
WEBHOOK_SECONDS = 10  # The wait for a webhook's answer

# Templates
DOCKERFILE_BYTES = 256 * KIB  # A Dockerfile
INSTRUCTIONS = 1000  # Its instructions
LAYERS = 127  # A release's layers
MANIFEST_BYTES = 4 * MIB  # An image's manifest or configuration
FETCH_SECONDS = 3600  # A pull or a download
STEP_SECONDS = 3600  # A step
BUILD_LOG_BYTES = 4 * MIB  # A build's log
BUILD_LOG_PAGE = 100  # Entries in a page of it
BUILDS_AT_ONCE = 4  # An organization's running builds, and its uploads at a time
OPEN_BUILDS = 100  # Its unfinished builds
UPLOADS = 16  # Its unused uploads at a time
NAMED_UPLOADS = 256  # The same, through E2B's API
HASHED_FILES = 1000  # Files of a step whose hashes a release lists
INPUT_BYTES = 2 * MIB  # That list
TEMPLATES_PER_ORGANIZATION = 1000  # An organization's templates
TEMPLATE_NAME_CHARACTERS = 255  # The characters of a template's name
TAG_CHARACTERS = 128  # Those of a tag
TAGS = 100  # A template's tags
UNUSED_RELEASES = 20  # Unused releases that are kept
CACHE_ENTRIES = 10_000  # Entries of the build cache that are kept
REGISTRY_LOGINS = 100  # An organization's registry logins
TRIMMINGS = 50  # Trimming substitutions, such as `${a%b}`, in a Dockerfile
APPS = 16  # A template's apps
APPS_BYTES = 256 * KIB  # All of them together
APP_SECONDS = 60  # An app's start
START_COMMAND_SECONDS = 600  # That of a start command, through E2B's API

# How long things last
IDEMPOTENCY_LIFETIME = timedelta(hours=24)  # An idempotency key
SESSION_LIFETIME = timedelta(hours=24)  # A session
UNFINISHED_SESSION_LIFETIME = timedelta(days=30)  # One whose exit nobody has seen, beyond that
ATTACHMENT_TOKEN_LIFETIME = timedelta(minutes=5)  # An attachment token
SCOPED_TOKEN_LIFETIME = timedelta(hours=24)  # A scoped token, at most
PREVIEW_LINK_LIFETIME = timedelta(days=7)  # A preview link, at most
LOGIN_LIFETIME = timedelta(days=7)  # A login
OPERATION_LIFETIME = timedelta(days=7)  # An operation that has ended
UPLOAD_LIFETIME = timedelta(hours=1)  # An unused upload
BUILD_LIFETIME = timedelta(days=30)  # A build's record
EGRESS_EVENT_LIFETIME = timedelta(days=7)  # A deleted sandbox's egress events
APPROVAL_LIFETIME = timedelta(days=7)  # An approval
DELIVERY_LIFETIME = timedelta(days=3)  # A webhook's message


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
