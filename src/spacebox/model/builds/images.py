"""The names of images in registries."""

import re
from dataclasses import dataclass

from spacebox.model.errors import excerpt, invalid

_LABEL = r"[a-z0-9]++(?>(?:-++[a-z0-9]++)*)"
_REGISTRY = re.compile(rf"(?:{_LABEL}(?>(?:\.{_LABEL})*)|\[[0-9a-f:]++\])(?::[0-9]{{1,5}})?")
_PART = r"[a-z0-9]++(?>(?:(?:\.|__?+|-++)[a-z0-9]++)*)"
_REST = re.compile(
    rf"(?P<repository>{_PART}(?>(?:/{_PART})*))"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?",
    re.ASCII,
)
_LONGEST = 512  # Limit on templates: The characters of an image's name


@dataclass(frozen=True)
class ImageName:
    registry: str | None
    """None where the name leaves it to the default."""
    repository: str
    tag: str | None
    digest: str | None

    def __str__(self) -> str:
        """A digest outranks a tag."""
        version = f"@{self.digest}" if self.digest else f":{self.tag or 'latest'}"
        return "/".join(filter(None, (self.registry, self.repository))) + version


def parse(text: str) -> ImageName:
    first, slash, rest = text.partition("/")
    registry = first.lower() if slash and (set(first) & set(".:") or first == "localhost") else None
    match = _REST.fullmatch(rest if registry else text) if len(text) <= _LONGEST else None
    if match is None or (registry and not _REGISTRY.fullmatch(registry)):
        # Not quoted where it may hold a password.
        shown = "that" if re.search("@(?!sha)", text) else excerpt(text)
        form = "[REGISTRY/]NAME[:TAG][@sha256:HEX], with the name in lower case, and no scheme or login"
        raise invalid(f"{shown} is not an image: write {form}", "image")
    return ImageName(registry, match["repository"], match["tag"], match["digest"])
