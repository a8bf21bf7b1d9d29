"""What is kept of a URL that a client names."""

import re
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from spacebox.model.egress import addresses
from spacebox.model.egress.policy import Destination, Kind, host_name

_PORTS = {"http": 80, "https": 443}
# npm shows stars for what it takes for a token.
_HIDDEN_OR_UUID = re.compile(r"\*\*\*|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class Origin(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return addresses.with_port(self.host, self.port)

    @property
    def destination(self) -> Destination:
        return Destination(Kind.IP if addresses.literal(self.host) else Kind.DOMAIN, self.host, (self.port,))


@dataclass(frozen=True)
class Url:
    """With no user, password, query or fragment, and no character that means something in an INI file."""

    scheme: str
    origin: Origin
    path: str

    def __str__(self) -> str:
        authority = str(self.origin).removesuffix(f":{_PORTS[self.scheme]}")
        return f"{self.scheme}://{authority}{self.path}"

    @property
    def has_token(self) -> bool:
        """Whether its path seems to hold one, as some hosted indexes have it."""
        words = re.findall(r"[A-Za-z0-9]{16,}", self.path)
        mixed = (word for word in words if not (word.isalpha() and word[1:].islower()))
        return bool(any(mixed) or _HIDDEN_OR_UUID.search(self.path))


def is_remote(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def parse(text: object) -> Url | None:
    if not isinstance(text, str) or not is_remote(text) or re.search(r"[\s\\]", text):
        return None
    try:
        parts = urlsplit(text)
        port, name = parts.port, parts.hostname or ""
        address = None if "%" in name else addresses.literal(name)
        host = str(address) if address else host_name(name.encode("idna").decode())
        path = quote(parts.path, safe="/%:@+,*")
    except ValueError:
        return None
    # A password with a bare /, ? or # ends the authority early, and the user's name passes for the host.
    if not host or port == 0 or re.search(r"[^/]@", text.partition(parts.netloc)[2].partition("?")[0]):
        return None
    return Url(parts.scheme, Origin(host, port or _PORTS[parts.scheme]), path)


def parse_for_guest(text: object) -> Url | None:
    """None too if its path seems to hold a token."""
    url = parse(text)
    return None if url is None or url.has_token else url


def origins(texts: list[str]) -> list[Origin]:
    return list(dict.fromkeys(url.origin for url in map(parse, texts) if url))
