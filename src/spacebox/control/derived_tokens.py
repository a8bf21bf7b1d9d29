"""Tokens that have to be handed out again, and so are derived and not stored. Each ends with its resource."""

import hmac
from enum import StrEnum

from spacebox.model import ids

_ID_CHARACTERS = 32


class Purpose(StrEnum):
    ACCESS = "access"
    """A sandbox's commands, files and ports."""
    TRAFFIC = "traffic"
    """A sandbox's ports."""
    VOLUME = "volume"
    UPLOAD = "upload"


class DerivedTokens:
    def __init__(self, master_key: bytes) -> None:
        self._key = hmac.digest(master_key, b"derived tokens", "sha256")

    def issue(self, purpose: Purpose, resource_id: str, terms: str = "") -> str:
        """It names its resource, so it finds that by itself."""
        name = ids.bare(resource_id)
        return name + hmac.digest(self._key, f"{purpose} {name} {terms}".encode(), "sha256")[:24].hex()

    def subject(self, purpose: Purpose, prefix: ids.Prefix, token: str | None, terms: str = "") -> str | None:
        """The id of what it is good for."""
        if not (token and token.isascii() and (named := ids.from_bare(prefix, token[:_ID_CHARACTERS]))):
            return None
        return named if hmac.compare_digest(token, self.issue(purpose, named, terms)) else None
