"""Replaces each form of a secret with as many asterisks, in a stream that comes in any pieces."""

import base64
import binascii
import html
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import combinations, product
from urllib.parse import quote, quote_plus

# A shorter fragment of a secret would turn up by chance, and spoil replies.
_FRAGMENT_BYTES = 8
_JSON_ESCAPES = ("\\u{:04x}", "\\u{:04X}")
_HTML_ESCAPES = ("&#{:d};", "&#x{:x};", "&#x{:X};")


def _inside_base64(secret: bytes) -> Iterable[bytes]:
    """The characters that it alone decides, at each of the three offsets that it can have."""
    for offset in range(3):
        encoded = base64.b64encode(bytes(offset) + secret)
        stable = encoded[(offset * 8 + 5) // 6 : (offset + len(secret)) * 8 // 6]
        yield from (stable, stable.translate(bytes.maketrans(b"+/", b"-_")))


def _with_signs_as(text: str, escapes: Iterable[str]) -> Iterable[str]:
    """Encoders differ in which of base64's signs they escape."""
    for escape, count in product(escapes, (1, 2, 3)):
        for signs in combinations(b"+/=", count):
            yield text.translate({sign: escape.format(sign) for sign in signs})


def _spellings(text: str) -> set[bytes]:
    escaped = json.dumps(text)[1:-1]
    in_json = (
        escaped,
        escaped.replace("/", "\\/"),
        re.sub("[&<>]", lambda c: f"\\u{ord(c[0]):04x}", escaped),
    )
    in_url = (quote(text, safe=""), quote(text), quote_plus(text))
    lowered = (re.sub("%..", lambda code: code[0].lower(), each) for each in in_url)
    overdone = (*_with_signs_as(escaped, _JSON_ESCAPES), *_with_signs_as(html.escape(text), _HTML_ESCAPES))
    return {each.encode() for each in (text, html.escape(text), *in_json, *in_url, *lowered, *overdone)}


def forms(secret: str, header_value: str) -> frozenset[bytes]:
    parts = {secret}
    for whole in (secret, header_value):  # either may be "Bearer TOKEN" or "Basic BASE64"
        scheme, _, token = whole.partition(" ")
        if len(token) >= _FRAGMENT_BYTES or (token and whole != secret):
            parts.add(token)
        if scheme.lower() == "basic":
            with suppress(binascii.Error, UnicodeDecodeError):
                password = base64.b64decode(token).decode().partition(":")[2]
                parts |= {password} if len(password) >= _FRAGMENT_BYTES and password.isprintable() else set()
    inside = (each for part in parts for each in _inside_base64(part.encode()))
    spelled = (each for part in parts for each in _spellings(part))
    return frozenset({*spelled, *(each for each in inside if len(each) >= _FRAGMENT_BYTES)})


def _runs(data: bytes, needle: bytes) -> Iterable[tuple[int, int]]:
    """Where it occurs, with occurrences that touch or overlap as one.

    A tenant can choose "aaaa..." for both secret and reply. To search anew from each byte of such a run would
    hold up every sandbox for seconds, so a run is followed in steps that double.
    """
    start = data.find(needle)
    while start >= 0:
        end = start + len(needle)
        while 0 <= (following := data.find(needle, end - len(needle) + 1)) <= end:
            step = data[end : following + len(needle)]
            while data.startswith(step, end):
                end, step = end + len(step), step * 2
        yield start, end
        start = following


class Mask:
    """What it holds back depends on no secret's content.

    If it held back only what might begin a secret, a guest that can make an origin echo its guesses would
    learn the secret byte by byte. No form has a line break, so a stream of lines is never delayed.
    """

    def __init__(self, needles: Iterable[bytes]) -> None:
        self._needles = tuple(needles)
        self._reach = max(map(len, self._needles), default=1) - 1
        self._held = self._held_masked = b""

    def feed(self, data: bytes) -> bytes:
        if not self._needles:
            return data
        raw = self._held + data
        masked = bytearray(self._held_masked + data)
        for needle in self._needles:
            for start, end in _runs(raw, needle):
                masked[start:end] = b"*" * (end - start)
        cut = max(0, len(raw) - self._reach)
        cut = max(cut, raw.rfind(b"\n", cut) + 1)
        self._held, self._held_masked = raw[cut:], bytes(masked[cut:])
        return bytes(masked[:cut])

    def finish(self) -> bytes:
        rest, self._held, self._held_masked = self._held_masked, b"", b""
        return rest

    def whole(self, data: bytes) -> bytes:
        return self.feed(data) + self.finish()
