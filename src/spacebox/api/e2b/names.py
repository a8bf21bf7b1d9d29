"""E2B's spellings of ids, templates and tags."""

import re

from spacebox.model import ids
from spacebox.model.errors import excerpt, invalid, not_found

ENVD_PORT = 49983
ENVD_VERSION = "0.6.13"
DEFAULT_TAG = "default"

# Each side's implicit tag is an ordinary one on the other.
_SWAPPED_TAGS = {DEFAULT_TAG: "latest", "latest": DEFAULT_TAG}


def sandbox_id(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]{1,128}", text):
        raise invalid(f"{excerpt(text)} is not the id of a sandbox")
    if found := ids.from_bare(ids.Prefix.SANDBOX, text):
        return found
    raise not_found(f"the sandbox {text}")


def swapped(tag: str) -> str:
    """From either side's name for a tag to the other's."""
    return _SWAPPED_TAGS.get(tag, tag)


def split(reference: str) -> tuple[str, str | None]:
    """The name without its team, and the tag."""
    name, colon, tag = reference.partition(":")
    return name.rpartition("/")[2], tag if colon else None


def new_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9_-]{1,128}", name := text.lower()):
        raise invalid(f"{excerpt(text)} is no name: use up to 128 letters, digits, dashes and underscores")
    return name


def new_tag(text: str) -> str:
    """As it is stored."""
    if not re.fullmatch(r"[a-z0-9_][a-z0-9_.-]{0,127}", tag := text.lower()):
        raise invalid(
            f"{excerpt(text)} is no tag: use up to 128 letters, digits, dots, dashes and underscores"
        )
    return swapped(tag)


def build_id(text: str) -> str:
    return ids.Prefix.BUILD + ids.parse(ids.Prefix.NONE, text)
