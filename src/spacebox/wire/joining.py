"""How a worker gets its certificate. Neither side needs the connection to be a safe one."""

import hashlib
import hmac
import re
from dataclasses import dataclass, field

from spacebox.model.errors import invalid

PATH = "/admin/api/v1/workers:join"
# In every worker's certificate. Control tells workers apart by their keys.
SERVER_NAME = "worker.spacebox.internal"

_TOKEN = re.compile(r"join_([0-9a-f]{16})\.([0-9a-f]{64})\.([0-9a-f]{64})")


def fingerprint(authority: str) -> str:
    return hashlib.sha256(authority.encode()).hexdigest()


@dataclass(frozen=True)
class Token:
    id: str
    secret: str = field(repr=False)
    authority: str
    """The fingerprint of the CA that the worker is to trust."""

    @classmethod
    def parse(cls, text: str) -> "Token":
        if not (match := _TOKEN.fullmatch(text.strip())):
            raise invalid("the join token is not one that `spacebox fleet token` has made, or is cut short")
        return cls(*match.groups())

    @property
    def text(self) -> str:
        return f"join_{self.id}.{self.secret}.{self.authority}"

    def proof(self, statement: bytes) -> str:
        return hmac.new(self.secret.encode(), statement, "sha256").hexdigest()


@dataclass(frozen=True)
class Statement:
    name: str
    address: str
    public_key: str
    """Ed25519, in hex."""
    time: int

    @property
    def signed(self) -> bytes:
        return f"spacebox join\n{self.name}\n{self.address}\n{self.public_key}\n{self.time}".encode()


@dataclass(frozen=True)
class Application:
    """A worker that control knows by its key needs no token."""

    statement: Statement
    signature: str
    token_id: str | None = None
    proof: str | None = None


@dataclass(frozen=True)
class Admission:
    certificate: str
    authority: str
