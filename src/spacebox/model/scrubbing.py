"""Takes whatever looks like one of our credentials out of a text that is to be kept."""

import re

_CREDENTIAL = re.compile(
    r"(?:dpt|sst|spl|join|e2b|whsec)_[\w.+/=-]{20,}"
    r"|(?<![0-9a-f])(?<!sha256:)(?<!/layers/)(?<!/programs/)[0-9a-f]{64,}"
    r"|(?<=[Bb]earer )[\w.~+/=-]{16,}"
    r"|(?<=://)[^\s/@:]{0,256}:[^\s/@]{1,1024}(?=@)",
    re.ASCII,
)


def scrub(text: str) -> str:
    return _CREDENTIAL.sub("[hidden]", text)
