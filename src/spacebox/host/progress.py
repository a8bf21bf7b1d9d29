"""Progress goes to stderr, so that stdout holds only results."""

import sys


def say(text: str) -> None:
    print(f"spacebox: {text}", file=sys.stderr, flush=True)
