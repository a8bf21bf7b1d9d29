"""The agent's bundle holds its own package and the framing, so it can import nothing else."""

import ast
import sys
from pathlib import Path

import pytest

import spacebox

PACKAGE = Path(spacebox.__file__).parent
SHIPPED = [*sorted((PACKAGE / "guest").rglob("*.py")), PACKAGE / "wire/frames.py"]


def imported(source):
    for node in ast.walk(ast.parse(source.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{'.' * node.level}{node.module or ''}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("source", SHIPPED, ids=lambda source: source.name)
def test_the_agent_imports_only_the_standard_library_and_the_framing(source):
    foreign = [
        name
        for name in imported(source)
        if name.partition(".")[0] not in sys.stdlib_module_names
        and not f"{name}.".startswith(("spacebox.guest.", "spacebox.wire.frames."))
    ]
    assert foreign == []
