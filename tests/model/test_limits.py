"""Each limit on input, at its bound and one past it. The numbers are the API's, so they are spelled out."""

from dataclasses import replace

import pytest

from spacebox.model.commands import CommandSpec, Window
from spacebox.model.errors import SpaceError
from spacebox.model.sandboxes import SandboxSpec
from spacebox.model.shapes import Resources, Size


def refused_field(check, *arguments):
    try:
        check(*arguments)
    except SpaceError as error:
        assert error.status == 400
        return error.details["field"]
    return None


def sandbox(**changes):
    spec = SandboxSpec("seed", None, None, {}, {}, Resources(), None)
    return refused_field(replace(spec, **changes).check, Size(32, 8192, 131072))


def command(**changes):
    return refused_field(replace(CommandSpec(("true",), {}), **changes).check)


def text(size):
    """Of two-byte characters, so that counting characters would not pass."""
    return "é" * (size // 2) + "x" * (size % 2)


def entries(count):
    return {f"k{number}": "" for number in range(count)}


def filled(total):
    whole, rest = divmod(total, 1000)
    return {f"k{number:03}": text(996) for number in range(whole)} | {"rest": text(rest - 4)}


BOUNDS = {
    "name": ("name", 256, +1, lambda n: sandbox(name=text(n))),
    "variables": ("env", 256, +1, lambda n: sandbox(env=entries(n))),
    "variable name": ("env", 128, +1, lambda n: sandbox(env={text(n): ""})),
    "variable value": ("env", 8192, +1, lambda n: sandbox(env={"A": text(n)})),
    "variables in all": ("env", 65536, +1, lambda n: sandbox(env=filled(n))),
    "metadata entries": ("metadata", 64, +1, lambda n: sandbox(metadata=entries(n))),
    "metadata key": ("metadata", 128, +1, lambda n: sandbox(metadata={text(n): True})),
    "metadata value": ("metadata", 1024, +1, lambda n: sandbox(metadata={"a": text(n)})),
    "metadata in all": ("metadata", 16384, +1, lambda n: sandbox(metadata=filled(n))),
    "largest integer": ("metadata", 2**63 - 1, +1, lambda n: sandbox(metadata={"a": n})),
    "least integer": ("metadata", -(2**63), -1, lambda n: sandbox(metadata={"a": n})),
    "least CPUs": ("resources.vcpu", 1, -1, lambda n: sandbox(resources=Resources(vcpu=n))),
    "most CPUs": ("resources.vcpu", 32, +1, lambda n: sandbox(resources=Resources(vcpu=n))),
    "least memory": ("resources.memory_mib", 128, -1, lambda n: sandbox(resources=Resources(memory_mib=n))),
    "most memory": ("resources.memory_mib", 8192, +1, lambda n: sandbox(resources=Resources(memory_mib=n))),
    "least disk": ("resources.disk_mib", 1, -1, lambda n: sandbox(resources=Resources(disk_mib=n))),
    "most disk": ("resources.disk_mib", 131072, +1, lambda n: sandbox(resources=Resources(disk_mib=n))),
    "fewest arguments": ("command", 1, -1, lambda n: command(argv=("a",) * n)),
    "most arguments": ("command", 4096, +1, lambda n: command(argv=("a",) * n)),
    "arguments with separators": ("command", 262144, +1, lambda n: command(argv=("a", "", text(n - 3)))),
    "command's variables": ("env", 256, +1, lambda n: command(env=entries(n))),
    "command's variable name": ("env", 128, +1, lambda n: command(env={"A" * n: ""})),
    "command's variable value": ("env", 8192, +1, lambda n: command(env={"A": text(n)})),
    "command's variables in all": ("env", 65536, +1, lambda n: command(env=filled(n))),
    "shortest directory": ("cwd", 1, -1, lambda n: command(cwd=text(n))),
    "longest directory": ("cwd", 4096, +1, lambda n: command(cwd=text(n))),
    "shortest user": ("user", 1, -1, lambda n: command(user=text(n))),
    "longest user": ("user", 256, +1, lambda n: command(user=text(n))),
    "fewest columns": ("pty", 1, -1, lambda n: command(pty=Window(n, 1))),
    "most columns": ("pty", 65535, +1, lambda n: command(pty=Window(n, 1))),
    "fewest rows": ("pty", 1, -1, lambda n: command(pty=Window(1, n))),
    "most rows": ("pty", 65535, +1, lambda n: command(pty=Window(1, n))),
}


@pytest.mark.parametrize(("field", "bound", "outwards", "attempt"), BOUNDS.values(), ids=BOUNDS)
def test_the_bound_is_accepted_and_one_past_it_is_refused(field, bound, outwards, attempt):
    assert (attempt(bound), attempt(bound + outwards)) == (None, field)


@pytest.mark.parametrize("bad", ["a\0b", "a\ud800"], ids=["NUL", "lone surrogate"])
def test_text_that_cannot_be_stored_or_passed_on_is_refused_everywhere(bad):
    assert sandbox(name=bad) == "name"
    assert sandbox(env={bad: ""}) == sandbox(env={"A": bad}) == command(env={"A": bad}) == "env"
    assert sandbox(metadata={bad: 1}) == sandbox(metadata={"a": bad}) == "metadata"
    assert [command(argv=("a", bad)), command(cwd=bad), command(user=bad)] == ["command", "cwd", "user"]


@pytest.mark.parametrize(
    ("name", "verdicts"),
    [
        ("_a1", (None, None)),
        *((name, (None, "env")) for name in ("1a", "a.b", "é", "a\n")),
        *((name, ("env", "env")) for name in ("", "a=b")),
    ],
)
def test_a_commands_variable_names_are_stricter_than_a_sandboxs(name, verdicts):
    assert (sandbox(env={name: ""}), command(env={name: ""})) == verdicts


def test_the_program_may_not_be_empty():
    assert command(argv=("", "a")) == "command"


@pytest.mark.parametrize(
    "path", ["C:\\work", "c:/work", "C:", "\\\\host\\share", "/a\nb", "/a\x7f", "/a\x85"]
)
def test_a_directory_has_no_windows_form_or_control_character(path):
    assert command(cwd=path) == "cwd"


@pytest.mark.parametrize("path", ["/", "work", "/C:/work", "a:b", "/a b\\c"])
def test_other_directories_are_left_to_the_guest(path):
    assert command(cwd=path) is None
