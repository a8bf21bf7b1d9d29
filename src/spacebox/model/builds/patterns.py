"""Docker's patterns for paths: the sources of a COPY, and the lines of a .dockerignore."""

import fnmatch
import posixpath
import re
from dataclasses import dataclass

from spacebox.model import limits
from spacebox.model.errors import SpaceError, excerpt, invalid

_SPECIAL = re.compile(r"\\(.)|\[(\^?)((?>(?:\\.|[^\]\\])+))\]|[\[\\]")


def _for_fnmatch(found: re.Match[str]) -> str:
    escaped, negation, members = found.groups()
    if escaped:
        return f"[{escaped}]" if escaped in "*?[" else escaped
    if not members:
        raise invalid(f"the pattern {excerpt(found.string)} has a {found[0]} that nothing completes")
    members = re.sub(r"\\(.)", r"\1", members)
    if members.startswith("!"):  # which negates for fnmatch alone
        return f"[!{members}]" if negation else "!" if members == "!" else f"[{members[1:]}!]"
    return f"[{'!' * len(negation)}{members}]"


@dataclass(frozen=True)
class Pattern:
    """Matched name by name, so no pattern can make the search branch out."""

    names: tuple[re.Pattern[str] | None, ...]
    """None stands for any number of folders."""

    @classmethod
    def of(cls, text: str, *, deep: bool = False) -> "Pattern":
        """Unless it is `deep`, `**` is the same as `*`."""
        limits.check_text(text, limits.PATH_BYTES, "pattern", "a pattern")
        written: list[str | None] = []
        for name in text.split("/"):
            if deep and name.startswith("**"):
                written.append(None)
            if not deep or name != "**":
                written.append(name)
        written += ["*"] if written[-1] is None else []
        return cls(
            tuple(
                None if name is None else re.compile(fnmatch.translate(_SPECIAL.sub(_for_fnmatch, name)))
                for name in written
            )
        )

    def _onward(self, places: set[int]) -> set[int]:
        for place, name in enumerate(self.names):
            if name is None and place in places:
                places.add(place + 1)
        return places

    def _along(self, path: str) -> list[set[int]]:
        """After each name of the path, how far the pattern may have come."""
        trail = [self._onward({0})]
        for name in path.split("/"):
            waiting = ((place, self.names[place]) for place in trail[-1] if place < len(self.names))
            moved = {place + bool(each) for place, each in waiting if each is None or each.match(name)}
            trail.append(self._onward(moved))
        return trail

    def matches(self, path: str) -> bool:
        return len(self.names) in self._along(path)[-1]

    def covers(self, path: str) -> bool:
        """Whether it matches the path, or a folder above it."""
        return any(len(self.names) in places for places in self._along(path))

    def reaches_into(self, folder: str) -> bool:
        return bool(self._along(folder)[-1])


@dataclass(frozen=True)
class Ignored:
    """The last line that covers a path decides."""

    rules: tuple[tuple[Pattern, bool], ...] = ()

    @classmethod
    def read(cls, text: str) -> "Ignored":
        limits.check_text(text, limits.DOCKERFILE_BYTES, "dockerignore", ".dockerignore")
        rules = []
        for number, line in enumerate(re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff")), 1):
            if line.startswith("#") or not (line := line.strip()):
                continue
            try:
                if not (written := line.removeprefix("!").strip()):
                    raise invalid("a ! needs a pattern after it")
                rules.append((Pattern.of(posixpath.normpath(written).lstrip("/"), deep=True), line[0] != "!"))
            except SpaceError as error:
                raise invalid(f"line {number} of .dockerignore: {error.message}") from None
        return cls(tuple(rules))

    def has(self, path: str) -> bool:
        return next((ignores for pattern, ignores in reversed(self.rules) if pattern.covers(path)), False)

    def has_all_in(self, folder: str) -> bool:
        """Whether a walk can pass it by."""
        for pattern, ignores in reversed(self.rules):
            if pattern.covers(folder):
                return ignores
            if not ignores and pattern.reaches_into(folder):
                return False
        return False
