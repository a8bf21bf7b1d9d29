"""Tells from a connection's first bytes what it speaks, and which host it names."""

import re
from dataclasses import dataclass

from spacebox.model import limits
from spacebox.model.egress.policy import host_name
from spacebox.model.egress.verdict import Spoken

MOST_BYTES = limits.HEADER_BYTES

_HANDSHAKE, _CLIENT_HELLO, _SERVER_NAME = 22, 1, 0
_MOST_RECORDS, _MOST_EXTENSIONS = 64, 128
_METHOD = rb"[A-Za-z0-9!#$%&'*+.^_`|~-]{1,32}"
_REQUEST_LINE = re.compile(_METHOD + rb" [!-~]+ HTTP/1\.[01]\r?\n")
_START_OF_ONE = re.compile(_METHOD + rb"(?: [!-~]*(?: [!-~]{0,8}\r?)?)?")
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_HOST_LINE = re.compile(rb"\nhost:([^\n]*)", re.IGNORECASE)
_AUTHORITY = re.compile(r"([^:\[\]]+|\[[0-9A-Fa-f:.]+\])(?::([0-9]{1,5})?)?")


@dataclass(frozen=True)
class Opening:
    spoken: Spoken
    name: str | None = None
    """None too if there are two, or if it is an address or no valid name."""


def split_authority(text: str) -> tuple[str, int | None] | None:
    match = _AUTHORITY.fullmatch(text)
    return (match[1], int(match[2]) if match[2] else None) if match else None


class _Fields:
    """Raises ValueError past the end."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0

    def __bool__(self) -> bool:
        return self._at < len(self._data)

    def take(self, count: int) -> bytes:
        self._at += count
        if self._at > len(self._data):
            raise ValueError("a field runs past its container")
        return self._data[self._at - count : self._at]

    def number(self, width: int) -> int:
        return int.from_bytes(self.take(width))

    def vector(self, width: int) -> bytes:
        return self.take(self.number(width))


def _server_name(body: bytes) -> str | None:
    hello, names = _Fields(body), []
    try:
        hello.take(2 + 32)  # version and random
        for width in (1, 2, 1):  # session id, cipher suites and compression methods
            hello.vector(width)
        extensions = _Fields(hello.vector(2))
        for _ in range(_MOST_EXTENSIONS):
            if not extensions:
                break
            kind, content = extensions.number(2), extensions.vector(2)
            if kind == _SERVER_NAME:
                entries = _Fields((outer := _Fields(content)).vector(2))
                names.append((entries.number(1), entries.vector(2)))
                if entries or outer:  # an origin might read another name than we do
                    return None
    except ValueError:
        return None
    if hello or extensions or len(names) != 1 or names[0][0] != 0:
        return None
    return host_name(names[0][1].decode("latin-1"))


def _tls(data: bytes) -> Opening | None:
    records, message = _Fields(data), b""
    for _ in range(_MOST_RECORDS):
        try:
            if records.number(1) != _HANDSHAKE:
                break
            records.take(2)
            message += records.vector(2)
        except ValueError:
            return None
        if len(message) >= 4 and len(message) >= (size := 4 + int.from_bytes(message[1:4])):
            whole = message[0] == _CLIENT_HELLO and len(message) == size
            return Opening(Spoken.TLS, _server_name(message[4:]) if whole else None)
    return Opening(Spoken.TLS)


def _http(data: bytes) -> Opening | None:
    if not (end := _END_OF_HEAD.search(data)):
        return None
    hosts = _HOST_LINE.findall(data, 0, end.start())
    authority = split_authority(hosts[0].decode("latin-1").strip(" \t\r")) if len(hosts) == 1 else None
    return Opening(Spoken.HTTP, host_name(authority[0]) if authority else None)


def read(data: bytes, *, last: bool = False) -> Opening | None:
    """None while more bytes could change the answer, unless these are the `last`."""
    data, last = data[:MOST_BYTES], last or len(data) >= MOST_BYTES
    if data[:2] in (b"\x16", b"\x16\x03"):
        return _tls(data) or (Opening(Spoken.TLS) if last else None)
    if _REQUEST_LINE.match(data):
        return _http(data) or (Opening(Spoken.HTTP) if last else None)
    if not last and (not data or _START_OF_ONE.fullmatch(data)):
        return None
    return Opening(Spoken.OTHER)
