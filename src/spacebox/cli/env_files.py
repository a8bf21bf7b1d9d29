"""Reads a file of variables, as `--env-file` takes it. No message quotes a line, which may hold a secret."""

import re

from spacebox.host import typed_files
from spacebox.model import limits
from spacebox.model.errors import invalid

_MOST_BYTES = 4 * limits.ENV.total_bytes
_SPACE = r"[^\S\n]*+"
_ENTRY = re.compile(
    rf"""{_SPACE} (?: (?:export[ \t]+)? (?P<name>[A-Za-z_]\w*+) {_SPACE} = (?:
        {_SPACE} '(?P<single>[^']*+)' | {_SPACE} "(?P<double>(?>(?:[^"\\]|\\.)*))"
        | (?!{_SPACE}["'\u2018-\u201e]) (?P<bare>(?>(?:[^\n\#]|(?<!\s)\#)*))
    ))? {_SPACE} (?:\#[^\n]*)? (?:\n|\Z)""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPES = {"n": "\n", "t": "\t", '"': '"', "\\": "\\", "$": "$"}


def _value(entry: re.Match[str]) -> str:
    if entry["double"] is not None:
        return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[0]), entry["double"])
    return entry["bare"].strip() if entry["single"] is None else entry["single"]


def read(path: str) -> dict[str, str]:
    """Nothing is expanded. Of a name that is there twice, the later one counts."""
    text, found, place = typed_files.read_text(path, _MOST_BYTES), {}, 0
    while place < len(text):
        if (entry := _ENTRY.match(text, place)) is None:
            line = text.count("\n", 0, place) + 1
            raise invalid(
                f"line {line} of {path} is not NAME=VALUE. A name has letters, digits and _, "
                "and a value in quotes needs two straight ones"
            )
        if entry["name"]:
            found[entry["name"]] = _value(entry)
        place = entry.end()
    return found
