"""Seals secrets for the store."""

import base64
import hmac
import os
from collections.abc import Sequence
from contextlib import suppress

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_NONCE_BYTES = 12
_WRAPPED = "v2."


class Sealer:
    """A sealed value opens only in the row that it was made for."""

    def __init__(self, master_key: bytes) -> None:
        self._cipher = AESGCM(hmac.digest(master_key, b"secrets", "sha256"))
        self._fingerprint_key = hmac.digest(master_key, b"fingerprints of secrets", "sha256")

    def seal(self, org_id: str, reference_id: str, value: str) -> str:
        nonce = os.urandom(_NONCE_BYTES)
        sealed = self._cipher.encrypt(nonce, value.encode(), f"{org_id} {reference_id}".encode())
        return "v1." + base64.b64encode(nonce + sealed).decode()

    def open(self, org_id: str, reference_id: str, text: str) -> str | None:
        """None if it was sealed with another master key, or has been altered."""
        try:
            data = base64.b64decode(text.removeprefix("v1."))
            nonce, sealed = data[:_NONCE_BYTES], data[_NONCE_BYTES:]
            return self._cipher.decrypt(nonce, sealed, f"{org_id} {reference_id}".encode()).decode()
        except (InvalidTag, ValueError):
            return None

    def fingerprint(self, value: str) -> str:
        """For an idempotency record, where a plain hash would let a weak secret be guessed."""
        return hmac.digest(self._fingerprint_key, value.encode(), "sha256").hex()


def unwrap(text: str, sealing: Sequence[str]) -> str | None:
    """A rotated key is a second seal around the first, so that it can be changed with no look inside."""
    if not text.startswith(_WRAPPED):
        return text
    for key in filter(None, sealing):
        with suppress(InvalidTag, ValueError):
            data = base64.b64decode(text.removeprefix(_WRAPPED))
            return AESGCM(bytes.fromhex(key)).decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], None).decode()
    return None


def rewrap(text: str, sealing: Sequence[str]) -> str:
    """With the newest key. What has that already, or opens with none, stays as it is."""
    if not sealing or (text.startswith(_WRAPPED) and unwrap(text, sealing[:1])):
        return text
    if (inner := unwrap(text, sealing)) is None:
        return text
    nonce, cipher = os.urandom(_NONCE_BYTES), AESGCM(bytes.fromhex(sealing[0]))
    return _WRAPPED + base64.b64encode(nonce + cipher.encrypt(nonce, inner.encode(), None)).decode()
