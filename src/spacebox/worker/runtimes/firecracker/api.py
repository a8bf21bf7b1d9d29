"""HTTP to one Firecracker. A guest may have taken that process over, so replies are bounded and stay text."""

import asyncio
import json
import re
import socket
from contextlib import closing
from pathlib import Path

from spacebox.host import files
from spacebox.worker.runtimes.firecracker.calls import Call

_REPLY_BYTES = 4096


class Refused(OSError):
    pass


async def _exchange(path: Path, call: Call) -> tuple[bytes, bytes]:
    body = b"" if call.body is None else json.dumps(call.body).encode()
    with files.short_path(path) as address:
        reader, writer = await asyncio.open_unix_connection(address, limit=_REPLY_BYTES)
    with closing(writer):
        writer.write(
            f"{call.method} {call.path} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
        )
        head = await reader.readuntil(b"\r\n\r\n")
        length = re.search(rb"(?i)\r\ncontent-length: *(\d{1,9})", head)
        return head, await reader.readexactly(min(int(length[1]), _REPLY_BYTES) if length else 0)


async def send(path: Path, call: Call, seconds: float) -> None:
    """Raises OSError, of which TimeoutError is one, unless Firecracker agrees in time."""
    what = f"{call.method} {call.path}"
    try:
        async with asyncio.timeout(seconds):
            head, body = await _exchange(path, call)
    except TimeoutError:
        raise TimeoutError(f"Firecracker did not answer {what} within {seconds:.0f} s") from None
    except (asyncio.IncompleteReadError, asyncio.LimitOverrunError):
        raise ConnectionError(f"Firecracker broke off its answer to {what}") from None
    if not head.startswith(b"HTTP/1.1 2"):
        words = re.sub(rb"[^ -~]", b"?", body.removeprefix(b'{"fault_message":"').removesuffix(b'"}'))
        raise Refused(f"Firecracker refused {what}: {words.decode()}")


def is_listening(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe, files.short_path(path) as address:
        probe.setblocking(False)
        return probe.connect_ex(address) == 0
