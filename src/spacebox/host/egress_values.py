"""The forms of the settings on egress. A reader of JSON raises SpaceError, which names the field."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar
from urllib.parse import unquote, urlsplit

from spacebox.host import typed_files, values
from spacebox.host.values import Address
from spacebox.model.egress import addresses, credentials, documents
from spacebox.model.egress import profiles as profile_documents
from spacebox.model.egress.credentials import Declared
from spacebox.model.egress.policy import Destination, Policy
from spacebox.model.egress.profiles import Profile
from spacebox.model.errors import invalid

T = TypeVar("T")


@dataclass(frozen=True)
class Parsed(Generic[T]):
    """A value with the text that it came from, which is how it travels between the roles."""

    value: T
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Proxy:
    address: Address
    login: str | None = field(repr=False)
    """user:password"""
    text: str = field(repr=False)

    def __str__(self) -> str:
        return self.text


def _words(text: str) -> list[str]:
    return re.findall(r"[^\s,]+", text)


def ranges(text: str) -> tuple[str, ...]:
    try:
        return tuple(str(addresses.network(word)) for word in _words(text))
    except ValueError:
        raise ValueError("ranges with commas between them, such as 10.1.0.0/16,192.168.7.0/24") from None


def servers(text: str) -> tuple[Address, ...]:
    try:
        found = [
            Address(word, 53) if addresses.literal(word) else values.address(word) for word in _words(text)
        ]
    except ValueError:
        found = []
    if not found or not all(addresses.literal(each.host) and each.port for each in found):
        raise ValueError("addresses with commas between them, each with a :PORT if that is not 53")
    return tuple(found)


def proxy(text: str) -> Proxy:
    try:
        parts = urlsplit(text if "://" in text else f"http://{text}")
        if parts.scheme != "http" or not parts.hostname or parts.path.strip("/") or re.search(r"\s", text):
            raise ValueError
        login = f"{unquote(parts.username)}:{unquote(parts.password or '')}" if parts.username else None
        return Proxy(Address(parts.hostname, parts.port or 80), login, text)
    except ValueError:
        raise ValueError("http://HOST:PORT, or http://USER:PASSWORD@HOST:PORT") from None


def profiles(text: str) -> Parsed[dict[str, Profile]]:
    return Parsed(profile_documents.read(typed_files.read_json(text, "the value")), text)


def policy(text: str) -> Parsed[Policy]:
    document = documents.read_object(
        typed_files.read_json(text, "the value"), "policy", (*documents.POLICY_KEYS, *documents.INNER_KEYS)
    )
    return Parsed(documents.read_policy(document, "policy"), text)


def exemptions(text: str) -> Parsed[tuple[Destination, ...]]:
    entries = documents.read_list(typed_files.read_json(text, "the value"), "entry", documents.read_exemption)
    if not entries or not all(entry.is_name for entry in entries):
        raise invalid("it must list at least one domain or wildcard_domain, and no address")
    return Parsed(entries, text)


def _declared(value: object, name: str) -> Declared:
    credentials.check_name(name, "a secret's name")
    entry = documents.read_object(
        value, name, ("file", "variable", "organization", "hosts"), "organization", "hosts"
    )
    hosts = documents.read_list(entry.pop("hosts"), f"{name}.hosts", documents.read_domain)
    texts = {key: documents.read_text(each, f"{name}.{key}").strip() for key, each in entry.items()}
    if not hosts:
        raise invalid(f"{name}.hosts is empty; list the hosts that may get it")
    if ("file" in texts) == ("variable" in texts):
        raise invalid(f"{name} must have either file or variable")
    return Declared(name=name, hosts=hosts, **texts)


def secrets(text: str) -> Parsed[dict[str, Declared]]:
    tables = documents.read_object(typed_files.read_json(text, "the value"), "the value", None)
    return Parsed({name: _declared(each, name) for name, each in tables.items()}, text)


def anchored(tables: object, folder: Path) -> object:
    """The `secrets` of config.toml, with each file's path made absolute."""
    for table in tables.values() if isinstance(tables, dict) else ():
        if isinstance(table, dict) and isinstance(table.get("file"), str) and table["file"].strip():
            table["file"] = str(folder / os.path.expanduser(table["file"].strip()))
    return tables
