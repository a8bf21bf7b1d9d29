"""How each language's kernel starts, and how its variables are set. A value never becomes code."""

import json
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

Variables = Mapping[str, str | None]
"""None unsets one."""

_TOP = str(Path(__file__).parent.parent.parent)
_JAVA = "/usr/local/share/jupyter/kernels/java"


@dataclass(frozen=True)
class Language:
    argv: tuple[str, ...]
    needs: str
    """A file that is there if the language is."""
    assign: Callable[[Variables], str]
    lend: Callable[[Variables], str] | None = None
    """As `assign`, and `take_back` then puts back what was there."""
    take_back: str = ""
    reseed: str = ""
    by_message: bool = False
    """It is interrupted by a message, and not by a signal."""


def _own(module: str, *arguments: str) -> tuple[str, ...]:
    start = f"import sys; sys.path.append({_TOP!r}); from spacebox.interpreter.{module} import main; main()"
    return sys.executable, "-Xfrozen_modules=off", "-c", start, *arguments, "-f", "{connection_file}"


def _calling(function: str) -> Callable[[Variables], str]:
    return lambda variables: f"{function}({json.dumps(json.dumps(variables))})"


def _in_hex(text: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in text.encode(errors="replace"))


def _bash(variables: Variables) -> str:
    """A terminal takes lines of 4096 bytes."""
    lines = []
    for name, value in variables.items():
        if name.isascii() and name.isidentifier():
            pieces = ((value or "")[start : start + 200] for start in range(0, len(value or ""), 200))
            lines += [f"unset {name}"] if value is None else [f"export {name}="]
            lines += [f"{name}+=$'{_in_hex(piece)}'" for piece in pieces]
    return "\n".join(lines)


def _r(variables: Variables) -> str:
    return "\n".join(
        f'invisible(Sys.unsetenv("{_in_hex(name)}"))'
        if value is None
        else f'invisible(do.call(Sys.setenv, setNames(list("{_in_hex(value)}"), "{_in_hex(name)}")))'
        for name, value in variables.items()
    )


def _java(variables: Variables) -> str:
    def text(value: str) -> str:
        data = value.encode(errors="replace").hex()
        return f'new String(java.util.HexFormat.of().parseHex("{data}"), "UTF-8")'

    calls = (
        f"System.clearProperty({text(name)});"
        if value is None
        else f"System.setProperty({text(name)}, {text(value)});"
        for name, value in variables.items()
    )
    return "{" + " ".join(calls) + "}"


def _node(dialect: str) -> Language:
    calls = _calling("__spacebox.assign"), _calling("__spacebox.lend")
    return Language(
        _own("node_kernel", f"--NodeKernel.dialect={dialect}"),
        "/usr/bin/node",
        *calls,
        "__spacebox.takeBack()",
    )


_PYTHON = "__import__('sys').modules['spacebox.interpreter.python_kernel']"

LANGUAGES = {
    "python": Language(
        _own("python_kernel"),
        sys.executable,
        _calling(f"{_PYTHON}.assign"),
        _calling(f"{_PYTHON}.lend"),
        f"{_PYTHON}.take_back()",
        f"{_PYTHON}.reseed()",
    ),
    "javascript": _node("javascript"),
    "typescript": _node("typescript"),
    "bash": Language(
        (sys.executable, "-m", "bash_kernel", "-f", "{connection_file}"),
        "/bin/bash",
        _bash,
        reseed="RANDOM=$SRANDOM",
    ),
    "r": Language(
        ("R", "--no-echo", "-e", "IRkernel::main()", "--args", "{connection_file}"),
        "/usr/lib/R/site-library/IRkernel",
        _r,
        reseed="set.seed(NULL)",
    ),
    "java": Language(
        ("java", "-jar", f"{_JAVA}/jjava-launcher.jar", f"{_JAVA}/jjava.jar", "{connection_file}"),
        _JAVA,
        _java,
        by_message=True,
    ),
}
_SHORT = {"js": "javascript", "ts": "typescript"}


def name_of(text: str | None) -> str:
    """Raises LookupError."""
    name = _SHORT.get(name := (text or "python").strip().lower(), name)
    if name not in LANGUAGES:
        raise LookupError(f"{text!r:.80} is no language; there are {', '.join(LANGUAGES)}")
    if not Path(LANGUAGES[name].needs).exists():
        raise LookupError(
            f"this template was built without {name}; the operator adds it with SPACE_INTERPRETER_EXTRAS"
        )
    return name
