"""Before Python 3.11.5, as in Debian 12, a group's possessive repeat keeps what its last, failed turn took.

An atomic group around a plain repeat means the same, and works.
"""

import ast
import re

from harness.server import CHECKOUT

POSSESSIVE_GROUP = re.compile(r"(?<!\\)\)([*+?]|\{[\d,]+\})\+")


def test_no_group_is_repeated_possessively():
    texts = [
        (path.name, node.value)
        for path in (CHECKOUT / "src").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]
    assert texts
    assert [(name, text) for name, text in texts if POSSESSIVE_GROUP.search(text)] == []
