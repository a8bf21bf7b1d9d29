"""Looks names up outside, and remembers for each sandbox what it was told."""

import hashlib
import os
import time
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network

import dns.asyncresolver
import dns.exception
import dns.nameserver
import dns.resolver

from spacebox.host.values import Address
from spacebox.model.egress import addresses

# For a name whose address is not the gateway's to choose. No host has one of these.
STAND_INS = IPv4Network("240.0.0.0/8")
LONGEST_TTL = 60

_HOSTS, _CONFIGURATION = "/etc/hosts", "/etc/resolv.conf"
_ATTEMPT_SECONDS, _TOTAL_SECONDS = 2.0, 4.5  # a guest's resolver asks again after 5
_MOST_ADDRESSES = 12  # so that a reply fits 512 bytes
_PAIRS, _NAMES_PER_ADDRESS, _PAIR_SECONDS = 4096, 32, 600


@dataclass(frozen=True)
class Resolution:
    addresses: tuple[IPv4Address, ...] = ()
    ttl: int = 0
    exists: bool = True
    error: str | None = None


def stand_in(name: str) -> Resolution:
    offset = int.from_bytes(hashlib.sha256(name.encode()).digest()[:3])
    return Resolution((STAND_INS[offset],), LONGEST_TTL)


def _stamp(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def _read_hosts() -> dict[str, list[IPv4Address]]:
    found: dict[str, list[IPv4Address]] = {}
    with suppress(OSError), open(_HOSTS, encoding="latin-1") as file:
        for line in file:
            first, *names = line.partition("#")[0].lower().split() or [""]
            if isinstance(address := addresses.literal(first), IPv4Address):
                for name in names:
                    found.setdefault(name, []).append(address)
    return found


class Resolver:
    """Follows the host's files as they change. getaddrinfo would let slow names take every thread."""

    def __init__(self, servers: Sequence[Address] | None) -> None:
        self._servers = servers
        self._load()

    def _load(self) -> None:
        self._stamps = _stamp(_HOSTS), _stamp(_CONFIGURATION)
        self._hosts = _read_hosts()
        self._upstream = upstream = dns.asyncresolver.Resolver(configure=False)
        if self._servers:
            upstream.nameservers = [dns.nameserver.Do53Nameserver(s.host, s.port) for s in self._servers]
        else:
            try:
                upstream.read_resolv_conf(_CONFIGURATION)
            except (dns.exception.DNSException, ValueError):
                upstream.nameservers = ["127.0.0.1"]  # as the C library does
        upstream.timeout, upstream.lifetime = _ATTEMPT_SECONDS, _TOTAL_SECONDS

    async def resolve(self, name: str, *, search: bool) -> Resolution:
        if self._stamps != (_stamp(_HOSTS), _stamp(_CONFIGURATION)):
            self._load()
        if listed := self._hosts.get(name):
            return Resolution(tuple(listed[:_MOST_ADDRESSES]), 5)
        try:
            answer = await self._upstream.resolve(name, "A", search=search, raise_on_no_answer=False)
        except dns.resolver.NXDOMAIN:
            return Resolution(exists=False, error="there is no such name")
        except (dns.exception.DNSException, OSError, EOFError) as error:
            return Resolution(error=f"the host's resolver failed ({type(error).__name__})")
        found = [IPv4Address(record.address) for record in answer][:_MOST_ADDRESSES]
        ttl = min(LONGEST_TTL, answer.chaining_result.minimum_ttl)
        return Resolution(tuple(each for each in found if each not in STAND_INS), ttl)


class Answers:
    """What the gateway has resolved for one sandbox."""

    def __init__(self) -> None:
        self._latest: OrderedDict[str, tuple[float, Resolution]] = OrderedDict()
        self._pairs: OrderedDict[tuple[IPv4Address, str], float] = OrderedDict()
        self._names: dict[IPv4Address, dict[str, None]] = {}

    def _drop(self, address: IPv4Address, name: str) -> None:
        del self._pairs[address, name], self._names[address][name]
        if not self._names[address]:
            del self._names[address]

    def add(self, name: str, resolution: Resolution) -> None:
        now = time.monotonic()
        self._latest[name] = now, resolution
        self._latest.move_to_end(name)
        if len(self._latest) > _PAIRS // 4:
            self._latest.popitem(last=False)
        for address in resolution.addresses:
            if (address, name) in self._pairs:
                self._drop(address, name)
            self._pairs[address, name] = now + _PAIR_SECONDS
            names = self._names.setdefault(address, {})
            names[name] = None
            # A stand-in is dialled by its name, which must be the one that was judged.
            if len(names) > (1 if address in STAND_INS else _NAMES_PER_ADDRESS):
                self._drop(address, next(iter(names)))
            if len(self._pairs) > _PAIRS:
                self._drop(*next(iter(self._pairs)))

    def fresh(self, name: str) -> Resolution | None:
        moment, resolution = self._latest.get(name, (0.0, Resolution()))
        left = int(moment + resolution.ttl - time.monotonic())
        return Resolution(resolution.addresses, left) if left > 0 and resolution.addresses else None

    def addresses(self, name: str) -> tuple[IPv4Address, ...]:
        return self._latest[name][1].addresses if name in self._latest else ()

    def names(self, address: IPv4Address) -> tuple[str, ...]:
        """Oldest first."""
        now = time.monotonic()
        return tuple(name for name in self._names.get(address, ()) if self._pairs[address, name] > now)
