"""Reads TOML and JSON as people type, paste and save them."""

import json
import re
import tomllib
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

from spacebox.model.errors import excerpt, invalid

# What a web page or a word processor puts where one sees a space, or nothing.
ODD_SPACE = re.compile(r"[\u00a0\u2000-\u200b\u202f\u2060\u3000\ufeff]")
_CURLY_QUOTE = re.compile(r"[\u2018-\u201e]")


def _without_marks_of_pasting(text: str) -> str:
    """Drops a code fence around the whole, and odd spaces that come before a line's first quote."""
    text = re.sub(r"\A(\s*)```\w*[ \t]*(\n.*\n)[ \t]*```\s*\Z", r"\1\2", text, flags=re.DOTALL)
    return re.sub(r"(?m)^[^\"'\n]+", lambda start: ODD_SPACE.sub(" ", start[0]), text)


def _advice(text: str, error: ValueError) -> str | None:
    """Never quotes the line, which may hold a secret."""
    place = re.search(r"line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1 if place else -1]
    if odd := ODD_SPACE.search(line):
        return f"That line has the invisible character U+{ord(odd[0]):04X}; type it again"
    if _CURLY_QUOTE.search(line):
        return 'That line has a curly quote; use straight ones (")'
    if "\\" in line and isinstance(error, tomllib.TOMLDecodeError):
        return "Put text that has a backslash in single quotes"
    return None


def decode(data: bytes, path: Path | str) -> str:
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise invalid(f"line {line} of {path} is not UTF-8; save the file in that encoding") from None
    return re.sub(r"\r\n?", "\n", text)


def read_text(path: str, most_bytes: int, stated_limit: str | None = None) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(most_bytes + 1)
    except OSError as error:
        raise invalid(f"cannot read {path}: {error.strerror}") from None
    if len(data) > most_bytes:
        raise invalid(f"{path} is larger than {stated_limit or f'{most_bytes} bytes'}")
    return decode(data, path)


def read_toml(text: str, path: Path) -> dict[str, Any]:
    with suppress(tomllib.TOMLDecodeError):  # a valid file is read as it is
        return tomllib.loads(text, parse_float=Decimal)
    text = _without_marks_of_pasting(text)
    try:
        return tomllib.loads(text, parse_float=Decimal)
    except tomllib.TOMLDecodeError as error:
        advice = _advice(text, error) or 'Write each setting once, as key = "text" or key = 123'
        raise invalid(f"{path} is not valid TOML: {error}. {advice}") from None


def read_json(text: str, what: Path | str) -> object:
    """A key that is there twice is refused, since one of its values would be lost in silence."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        content: dict[str, Any] = {}
        for key, value in pairs:
            if key in content:
                raise invalid(f"{what} has the key {excerpt(key)} twice")
            content[key] = value
        return content

    text = _without_marks_of_pasting(text)
    try:
        return json.loads(text, object_pairs_hook=unique)
    except (ValueError, RecursionError) as error:
        advice = _advice(text, ValueError(error)) or "JSON takes double quotes, no comment and no last comma"
        raise invalid(f"{what} is not valid JSON: {error}. {advice}") from None
