"""Resource ids: a prefix and a time-ordered UUID."""

import os
import re
import time
import uuid
from datetime import datetime
from enum import StrEnum

from spacebox.model.errors import excerpt, invalid

_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


class Prefix(StrEnum):
    SANDBOX = "sbx_"
    OPERATION = "op_"
    SNAPSHOT = "snap_"
    COMMAND = "proc_"
    TERMINAL = "term_"
    WATCH = "watch_"
    PORT = "port_"
    VOLUME = "vol_"
    BUILD = "bld_"
    UPLOAD = "upl_"
    REQUEST = "req_"
    APPROVAL = "apr_"
    WEBHOOK = "hook_"
    MESSAGE = "msg_"
    NONE = ""


def mint(prefix: Prefix = Prefix.NONE) -> str:
    """A version 7 UUID, with the fraction of the millisecond in its 12 spare bits."""
    millis, nanos = divmod(time.time_ns(), 1_000_000)
    random = int.from_bytes(os.urandom(8)) >> 2
    value = millis << 80 | 7 << 76 | (nanos * 4096 // 1_000_000) << 64 | 2 << 62 | random
    return f"{prefix}{uuid.UUID(int=value)}"


def first_at(moment: datetime, prefix: Prefix = Prefix.NONE) -> str:
    """What sorts before every id that has been minted since then."""
    return f"{prefix}{uuid.UUID(int=max(0, int(moment.timestamp() * 1000)) << 80)}"


def parse(prefix: Prefix, text: str) -> str:
    """The canonical form of an id that a client sent."""
    if not (text.startswith(prefix) and _UUID.fullmatch(text, len(prefix))):
        raise invalid(f"{excerpt(text)} is not an id of the form {prefix}<uuid>")
    return text.lower()


def bare(resource_id: str) -> str:
    """Its 32 hex digits, which fit into a host name."""
    return resource_id.rpartition("_")[2].replace("-", "")


def from_bare(prefix: Prefix, text: str) -> str | None:
    return f"{prefix}{uuid.UUID(text)}" if re.fullmatch(r"[0-9a-f]{32}", text) else None


def derive(prefix: Prefix, other: str) -> str:
    """The id of what `other` produces, so that a repeat produces the same thing."""
    return prefix + other.partition("_")[2]
