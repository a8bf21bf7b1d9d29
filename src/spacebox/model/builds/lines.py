"""Splits a Dockerfile into instructions, each with its flags and here-documents."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from spacebox.model import limits
from spacebox.model.errors import SpaceError, excerpt, invalid

_DIRECTIVE = re.compile(r"\s*#\s*(escape|syntax|check)\s*=(.+)", re.IGNORECASE)
_OWN_SYNTAX = re.compile(r"(?:[^/\s]+/)?docker/dockerfile(?:-upstream)?(?:[:@]\S+)?")
_OPENER = re.compile(r"[0-9]*<<(-?)[ \t]*([^<]+)")
_ARITHMETIC = re.compile(r"\(\((?>(?:[^()]|\([^()]*+\))*)\)\)")
_WITH_DOCUMENTS = ("RUN", "COPY", "ADD")

Numbered = Iterator[tuple[int, str]]


@dataclass(frozen=True)
class Document:
    opener: str
    """The word that stands for it in the instruction."""
    name: str
    text: str
    strips_tabs: bool
    expands: bool

    @property
    def content(self) -> str:
        return re.sub(r"(?m)^\t+", "", self.text) if self.strips_tabs else self.text


@dataclass(frozen=True)
class Line:
    number: int
    keyword: str
    flags: tuple[tuple[str, str | None], ...]
    rest: str
    escape: str
    documents: tuple[Document, ...] = ()

    def __str__(self) -> str:
        flags = (f"--{name}" if value is None else f"--{name}={value}" for name, value in self.flags)
        return " ".join((self.keyword, *flags, self.rest))

    @property
    def whole(self) -> str:
        return str(self) + "".join(f"\n{each.text}{each.name}" for each in self.documents)

    def flag(self, name: str) -> str | None:
        return dict(self.flags).get(name)


@contextmanager
def at_line(number: int) -> Iterator[None]:
    try:
        yield
    except SpaceError as error:
        if "line" in error.details:
            raise
        message = f"line {number} of the Dockerfile: {error.message}"
        raise SpaceError(
            error.code, message, error.details | {"line": str(number)}, retryable=error.retryable
        ) from None


def words(text: str, escape: str) -> Iterator[re.Match[str]]:
    """With their quotes and escapes still in them. A quote that is not closed runs to the end."""
    sign = re.escape(escape)
    part = rf"""<<-?[ \t]*|'[^']*+'?|"(?>(?:{sign}.|[^"])*)"?|{sign}.|[^ \t]"""
    return re.finditer(rf"(?>(?:{part})+)", text)


def as_list(text: str) -> list[str] | None:
    """The exec form, if it is that."""
    try:
        entries = json.loads(text) if text.startswith("[") else None
    except (ValueError, RecursionError):
        return None
    if entries and not all(isinstance(entry, str) for entry in entries):
        raise invalid("every entry of the list must be text in double quotes")
    return entries


def _escape_of(texts: list[str]) -> str:
    found: dict[str, str] = {}
    for number, text in enumerate(texts, 1):
        if not (directive := _DIRECTIVE.fullmatch(text)):
            break
        name, value = directive[1].lower(), directive[2].strip()
        with at_line(number):
            if name in found:
                raise invalid(f"the directive {name} is there twice")
            if name == "escape" and value not in ("\\", "`"):
                raise invalid("the escape must be \\ or `")
            if name == "syntax" and not _OWN_SYNTAX.fullmatch(value):
                raise invalid(f"the syntax {excerpt(value)} is not supported, only docker/dockerfile")
        found[name] = value
    return found.get("escape", "\\")


def _says_something(text: str) -> bool:
    return text.lstrip()[:1] not in ("", "#")


def _continued(first: str, following: Numbered, escape: str) -> str:
    parts, text = [], first
    while (bare := text.rstrip(" \t")).endswith(escape) and not bare.endswith(2 * escape):
        parts.append(bare[:-1])
        text = next((each for _, each in following if _says_something(each)), "")
    return "".join((*parts, text)).strip()


def _split_flags(text: str, escape: str) -> tuple[tuple[tuple[str, str | None], ...], str]:
    flags: list[tuple[str, str | None]] = []
    for word in words(text, escape):
        if word[0] == "--" or not word[0].startswith("--"):
            return tuple(flags), text[word.end() if word[0] == "--" else word.start() :].lstrip()
        name, sign, value = word[0][2:].partition("=")
        flags.append((name, value if sign else None))
    return tuple(flags), ""


def _document(opener: re.Match[str], following: Numbered) -> Document:
    name, strips_tabs, texts = re.sub(r"""['"\\]""", "", opener[2]), bool(opener[1]), list[str]()
    near = ""
    for number, text in following:
        if (text.lstrip("\t") if strips_tabs else text) == name:
            return Document(opener[0], name, "".join(texts), strips_tabs, expands=name == opener[2])
        if not near and text.strip() == name:
            near = f"; line {number} has blank space beside it"
        texts.append(f"{text}\n")
    raise invalid(f"the here-document has no end: a line with {excerpt(name)} and nothing else{near}")


def _line(number: int, first: str, following: Numbered, escape: str) -> Line:
    keyword, *remainder = _continued(first, following, escape).split(None, 1) or [""]
    flags, rest = _split_flags("".join(remainder), escape)
    documents: tuple[Document, ...] = ()
    if keyword.upper() in _WITH_DOCUMENTS and "<<" in rest and as_list(rest) is None:
        plain = _ARITHMETIC.sub("(())", rest)  # in which << is a shift
        openers = filter(None, (_OPENER.fullmatch(word[0]) for word in words(plain, "\\")))
        documents = tuple(_document(opener, following) for opener in openers)
    return Line(number, keyword.upper(), flags, rest, escape, documents)


def read(text: str) -> list[Line]:
    limits.check_text(text, limits.DOCKERFILE_BYTES, "dockerfile", "the Dockerfile")
    texts = re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff"))
    escape, following, found = _escape_of(texts), enumerate(texts, 1), list[Line]()
    for number, first in following:
        if _says_something(first):
            with at_line(number):
                if len(found) == limits.INSTRUCTIONS:
                    raise invalid(f"there are more than {limits.INSTRUCTIONS} instructions")
                found.append(_line(number, first, following, escape))
    return found
