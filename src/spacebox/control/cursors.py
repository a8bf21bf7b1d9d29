"""Page cursors: a place in one listing, signed so that nothing else passes for one."""

import base64
import hmac
import re

from spacebox.model.errors import invalid

_FORM = re.compile(r"pc1_([A-Za-z0-9_-]{1,24000})\.([A-Za-z0-9_-]{22})")


def _text(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class Cursors:
    def __init__(self, master_key: bytes) -> None:
        self._key = hmac.digest(master_key, b"cursors", "sha256")

    def _signature(self, collection: str, payload: str) -> str:
        return _text(hmac.digest(self._key, f"{collection}\0{payload}".encode(), "sha256")[:16])

    def seal(self, collection: str, place: str) -> str:
        payload = _text(place.encode())
        return f"pc1_{payload}.{self._signature(collection, payload)}"

    def open(self, collection: str, cursor: str) -> str:
        match = _FORM.fullmatch(cursor)
        if not match or not hmac.compare_digest(match[2], self._signature(collection, match[1])):
            raise invalid("the cursor is not one that this listing gave out", "cursor")
        return base64.urlsafe_b64decode(match[1] + "==").decode()
