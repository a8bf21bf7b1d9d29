"""The forms that a setting's text can have. Each reader raises ValueError with what it wanted."""

import ipaddress
import math
import os
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from spacebox.model import limits
from spacebox.model.egress.addresses import with_port
from spacebox.model.shapes import RUNTIME_SPELLINGS, RuntimeName


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    def __str__(self) -> str:
        return with_port(self.host, self.port)

    @property
    def is_loopback(self) -> bool:
        return self.host in ("localhost", "::1") or self.host.startswith("127.")

    @property
    def url(self) -> str:
        """Where a client on this host finds it."""
        return f"http://{Address({'0.0.0.0': '127.0.0.1', '::': '::1'}.get(self.host, self.host), self.port)}"


def address(text: str) -> Address:
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):([0-9]{1,5})", text)
    if not match or int(match[3]) > 65535:
        raise ValueError("HOST:PORT, such as 127.0.0.1:8080")
    return Address(match[1] or match[2], int(match[3]))


def url(text: str) -> str:
    if not re.fullmatch(r"https?://[^\s/?#]+[^\s?#]*", text, re.IGNORECASE):
        raise ValueError("an address that starts with http:// or https://")
    try:
        urlsplit(text).port  # noqa: B018 (reading it checks it)
    except ValueError:
        raise ValueError("an address with a valid port") from None
    return text.rstrip("/")


def origin(text: str) -> str:
    parts = urlsplit(text := url(text).lower())
    if parts.path or "@" in parts.netloc or not parts.hostname or not text.isascii():
        raise ValueError("a scheme and a host with no path, such as https://boxes.example.com")
    return text


def domain(text: str) -> str:
    name = text.lower().removeprefix("*").strip(".")
    if not re.fullmatch(r"([a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z][a-z0-9_-]{0,62}", name) or len(name) > 200:
        raise ValueError("a host name with no scheme or port, such as boxes.example.com")
    return name


def host_name(text: str) -> str:
    if "*" in text:
        raise ValueError("host names with no wildcard")
    with suppress(ValueError):
        return str(ipaddress.ip_address(text.strip("[]")))
    return domain(text)


def several(parse: Callable[[str], str]) -> Callable[[str], tuple[str, ...]]:
    return lambda text: tuple(map(parse, re.findall(r"[^\s,]+", text)))


def checked(check: Callable[[str], object]) -> Callable[[str], str]:
    """For a reader that raises SpaceError, of a value that travels as its text."""
    return lambda text: (check(text), text)[1]


def token(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text):
        raise ValueError("printable ASCII with no space")
    return text


def password(text: str) -> str:
    if len(text.encode(errors="replace")) > limits.PASSWORD_BYTES:
        raise ValueError(f"at most {limits.PASSWORD_BYTES} bytes long")
    return text


def whole(least: int, most: int = 2**31 - 1) -> Callable[[str], int]:
    def parse(text: str) -> int:
        # 4.000 is four to some and four thousand to others.
        if not re.fullmatch(r"[0-9]{1,10}(\.0)?", text) or not least <= float(text) <= most:
            raise ValueError(f"a whole number from {least} to {most}, in digits alone")
        return int(float(text))

    return parse


def positive(text: str) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?", text) or not 0 < float(text) < math.inf:
        raise ValueError("a number above zero, such as 8 or 1.5")
    return float(text)


def choice(*names: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        name = unicodedata.normalize("NFKC", text).lower()
        if name not in names:
            raise ValueError("one of " + ", ".join(names))
        return name

    return parse


def fallback(text: str) -> RuntimeName:
    return RUNTIME_SPELLINGS[choice("gvisor", "gv")(text)]


def runtimes(text: str) -> tuple[RuntimeName, ...]:
    spelled = choice("firecracker", "fc", "gvisor", "gv")
    try:
        named = {RUNTIME_SPELLINGS[spelled(word)] for word in re.findall(r"[^\s,]+", text)}
    except ValueError:
        named = set()
    if not named:
        raise ValueError("firecracker, gvisor, or both with a comma between them")
    return tuple(name for name in RuntimeName if name in named)


def switch(text: str) -> bool:
    return choice("true", "false", "1", "0", "yes", "no", "on", "off")(text) in ("true", "1", "yes", "on")


def path(text: str) -> Path:
    try:
        os.fsencode(text)
    except UnicodeEncodeError:  # config.toml is UTF-8 whatever the locale is
        text = os.fsdecode(text.encode(errors="surrogateescape"))
    return Path(os.path.abspath(os.path.expanduser(text)))


def cgroup_path(text: str) -> str:
    if not text.startswith("/") or ".." in text.split("/"):
        raise ValueError("a path in the cgroup tree that starts with /")
    return text
