"""Quotes, escapes and variables in a Dockerfile's words. No command is ever run for one."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from spacebox.model import limits
from spacebox.model.errors import excerpt, invalid

_NAME = re.compile(r"[0-9]+|[@*#?$!-]|\w*")
_OPERATOR = re.compile(r"\}|:?[-+?]|##?|%%?|//?")
_DEEPEST = 16  # Limit on templates: The nesting of variables in a Dockerfile
_TRIMMED_CHARACTERS = 1024  # Limit on templates: The characters of a trimmed value or its pattern


def _matching_lengths(value: str, signs: Iterable[str]) -> int:
    """Has bit N set if the pattern matches the first N characters. No pattern makes it search."""
    every, lengths, places = (2 << len(value)) - 1, 1, defaultdict[str, int](int)
    for place, character in enumerate(value):
        places[character] |= 1 << place
    for sign in signs:
        if sign == "*":
            lengths = every & (lengths | -lengths)
        else:  # as in Docker, a bracket is no class
            lengths = (lengths & (every >> 1 if sign == "?" else places[sign[-1]])) << 1
    return lengths


def _trimmed(value: str, operator: str, pattern: str) -> str:
    if max(len(value), len(pattern)) > _TRIMMED_CHARACTERS:
        raise invalid(f"{operator} takes values and patterns of up to {_TRIMMED_CHARACTERS} characters")
    way = 1 if "#" in operator else -1
    if not (lengths := _matching_lengths(value[::way], re.findall(r"(?s)\\?.", pattern)[::way])):
        return value
    size = (lengths if len(operator) == 2 else lengths & -lengths).bit_length() - 1
    return value[::way][size:][::way]


def _check_size(size: int) -> None:
    if size > limits.DOCKERFILE_BYTES:
        raise invalid(f"its variables make it longer than {limits.DOCKERFILE_BYTES} characters")


def _replaced(value: str, operator: str, pattern: str, replacement: str) -> str:
    if re.search(r"[*?]", re.sub(r"\\.", "", pattern)):
        raise invalid("a wildcard in ${NAME/pattern/text} is not supported")
    old = re.sub(r"\\(.)", r"\1", pattern)
    count = value.count(old) if operator == "//" else 1
    _check_size(count * len(replacement))
    return value.replace(old, replacement, count) if old else value


class _Reader:
    def __init__(self, text: str, variables: Mapping[str, str], escape: str) -> None:
        self._text = text
        self._variables = variables
        self._escape = escape
        self._place = self._depth = 0

    def _take(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self._text, self._place)
        self._place = found.end() if found else self._place
        return found[0] if found else ""

    def _next(self) -> str:
        self._place += 1
        return self._text[self._place - 1 : self._place]

    def _escaped(self, only: str | None, kept: bool) -> str:
        """An escape that may stand before `only` some signs is itself text before any other."""
        following = self._text[self._place : self._place + 1]
        if only is not None and (not following or following not in only + self._escape):
            return self._escape
        return "\\" * kept + self._next()

    def until(self, end: str, *, escapable: str | None = None, pattern: bool = False) -> str:
        """Where only some signs are `escapable`, quotes are text too."""
        parts, size = [], 0
        while (sign := self._next()) != end:
            if not sign:
                raise invalid(f"a closing {end} is missing")
            if sign == "$":
                sign = self._variable()
            elif sign == self._escape:
                sign = self._escaped(escapable, pattern)
            elif sign == '"' and escapable is None:
                sign = self.until('"', escapable='"$')
            elif sign == "'" and escapable is None:
                if (close := self._text.find("'", self._place)) < 0:
                    raise invalid("a closing ' is missing")
                sign, self._place = self._text[self._place : close], close + 1
            _check_size(size := size + len(sign))
            parts.append(sign)
        return "".join(parts)

    def _variable(self) -> str:
        if not self._text.startswith("{", self._place):
            return self._variables.get(name, "") if (name := self._take(_NAME)) else "$"
        start, self._place = self._place - 1, self._place + 1
        name, operator = self._take(_NAME), self._take(_OPERATOR)
        if not (name and operator):
            raise invalid(f"{excerpt(self._text[start:])} is no form of ${{NAME}} that is supported")
        if self._depth == _DEEPEST:
            raise invalid(f"variables are nested more than {_DEEPEST} deep")
        self._depth += 1
        value = self._apply(name, operator)
        self._depth -= 1
        return value

    def _apply(self, name: str, operator: str) -> str:
        value = self._variables.get(name, "")
        if operator == "}":
            return value
        if operator[0] in "#%":
            return _trimmed(value, operator, self.until("}", pattern=True))
        if operator[0] == "/":
            return _replaced(value, operator, self.until("/", pattern=True), self.until("}"))
        word, is_set = self.until("}"), bool(value) if ":" in operator else name in self._variables
        if operator[-1] == "+":
            return word if is_set else ""
        if operator[-1] == "?" and not is_set:
            raise invalid(f"{excerpt(name)} needs a value{word and f': {excerpt(word)}'}")
        return value if is_set else word


class Allowance:
    """Bounds the sum of many expansions, each of which is within its own bound."""

    def __init__(self, characters: int = limits.DOCKERFILE_BYTES) -> None:
        self._most = self._left = characters

    def spend(self, text: str) -> str:
        self._left -= len(text)
        if self._left < 0:
            raise invalid(f"variables make the text longer than {self._most} characters")
        return text


def word(text: str, variables: Mapping[str, str], escape: str = "\\") -> str:
    return _Reader(text, variables, escape).until("")


def document(text: str, variables: Mapping[str, str]) -> str:
    """As a shell reads a here-document, in which quotes and most backslashes are text."""
    return _Reader(text, variables, "\\").until("", escapable="$`")
