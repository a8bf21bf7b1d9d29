"""Which addresses are nobody's to reach, and which only the operator can open."""

from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network


def _networks(*texts: str) -> tuple[Network, ...]:
    return tuple(map(ip_network, texts))


_FORBIDDEN = _networks(
    *("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3"),
    *("100.100.100.200", "168.63.129.16", "192.0.0.192"),  # metadata at Alibaba, Azure and Oracle
    "10.200.0.0/30",  # the link between guest and host
    *("::/96", "fe80::/10", "ff00::/8"),
    *("fd00:ec2::/32", "fd20:ce::254", "fd00:c1::a9fe:a9fe"),  # metadata at AWS, Google and Oracle
    # An IPv4 address lies in these at a place that depends on the site, or scrambled.
    *("64:ff9b:1::/48", "2001::/32"),
)
_PRIVATE = _networks(
    *("10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.0.0.0/24", "192.168.0.0/16", "198.18.0.0/15"),
    *("fc00::/7", "fec0::/10"),
)
# Mapped, translated, and NAT64's well-known prefix.
_ENDING_IN_IPV4 = _networks("::ffff:0:0/96", "::ffff:0:0:0/96", "64:ff9b::/96")


def plain(address: Address) -> Address:
    """The IPv4 address that an IPv6 one stands for, if it does."""
    if isinstance(address, IPv4Address):
        return address
    if any(address in prefix for prefix in _ENDING_IN_IPV4):
        return IPv4Address(int(address) & 0xFFFFFFFF)
    return address.sixtofour or address


@lru_cache(maxsize=16384)
def network(text: str) -> Network:
    """Of an address or a range, with its host bits cleared. Raises ValueError."""
    if "%" in text:
        raise ValueError("a zone has no meaning here")
    parsed = ip_network(text, strict=False)
    first, last = plain(parsed.network_address), plain(parsed.broadcast_address)
    if parsed.prefixlen >= 96 and isinstance(first, IPv4Address):
        return IPv4Network((first, 32 - (int(last) - int(first)).bit_length()))
    return parsed


def literal(text: str) -> Address | None:
    try:
        return plain(ip_address(text))
    except ValueError:
        return None


def with_port(host: str, port: int | None) -> str:
    return host if port is None else f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _range_of(address: Address, ranges: tuple[Network, ...]) -> Network | None:
    return next((each for each in ranges if address in each), None)


@lru_cache(maxsize=1024)
def forbidden_range(address: Address) -> Network | None:
    return _range_of(plain(address), _FORBIDDEN)


@lru_cache(maxsize=1024)
def private_range(address: Address) -> Network | None:
    return _range_of(plain(address), _PRIVATE)


def reaches_private(candidate: Network) -> bool:
    return any(each.version == candidate.version and each.overlaps(candidate) for each in _PRIVATE)
