"""The framing of every connection to the agent or the worker: a kind, a length and a payload.

This file is shipped into guests, and old copies live on in snapshots, so it may only grow.
docs/architecture.md lists the calls.
"""

import struct

VERSION = 1
# Where a build step's program lies, which is in no layer.
SCRIPT = "/dev/shm/spacebox-step"
AGENT_PORT = 49900
HOST_ADDRESS = "10.200.0.1"
GUEST_ADDRESS = "10.200.0.2"

HEADER = struct.Struct(">BI")
SEQ = struct.Struct(">Q")

KEY = 1  # the agent's key; first on every connection to it
REQUEST = 2  # JSON
OK = 3  # JSON
ERROR = 4  # JSON
STDOUT = 5  # SEQ, then bytes
STDERR = 6
EXIT = 7  # JSON
HEARTBEAT = 8  # empty
INPUT = 9  # SEQ (an offset), then bytes; each is answered with OK or ERROR
DATA = 10  # bytes of a transfer
END = 11  # empty; the host's transfer is whole

KEY_BYTES = 64
CHUNK_BYTES = 64 * 1024
DATA_BYTES = 256 * 1024  # from a guest; the host's DATA may have any size
MESSAGE_BYTES = 4 * 1024 * 1024
HEARTBEAT_SECONDS = 5.0


def pack(kind: int, payload: bytes = b"") -> bytes:
    return HEADER.pack(kind, len(payload)) + payload
