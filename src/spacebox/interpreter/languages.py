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


def _shell_names(variables: Variables) -> list[str]:
    return [name for name in variables if name.isascii() and name.isidentifier()]


def _bash(variables: Variables) -> str:
    return "\n".join(
        f"unset {name}" if (value := variables[name]) is None else f"export {name}=$'{_in_hex(value)}'"
        for name in _shell_names(variables)
    )


def _lend_to_bash(variables: Variables) -> str:
    names = " ".join(_shell_names(variables))
    return f'__spacebox_lent="unset {names}; $(declare -p {names} 2>/dev/null || true)"\n{_bash(variables)}'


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
        "__spacebox.reseed()",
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
        _own("shell_kernel"),
        "/bin/bash",
        _bash,
        _lend_to_bash,
        'eval "$__spacebox_lent"; unset __spacebox_lent',
        "RANDOM=$SRANDOM",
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


def can_set(language: str, name: str) -> bool:
    return bool(_shell_names({name: None})) if language == "bash" else bool(name) and "=" not in name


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
