"""Progress goes to stderr, so that stdout holds only results."""

import sys


def printable(text: str) -> str:
    """A name or a message may come from a guest, and must not drive the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(text: str) -> None:
    lines = "\n".join(map(printable, text.split("\n")))
    print(f"spacebox: {lines}", file=sys.stderr, flush=True)
