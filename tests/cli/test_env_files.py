"""Files of variables, as people save them."""

import pytest

from spacebox.cli import env_files
from spacebox.model.errors import SpaceError

TEXT = """# a comment
A=1
  export B = two words   # another

C=x#y=z
D="a \\"b\\"\\n$A # c"
E='two
lines \\n'
F=
G=#fff
"""
VALUES = {"A": "1", "B": "two words", "C": "x#y=z", "D": 'a "b"\n$A # c', "E": "two\nlines \\n"}
VALUES |= {"F": "", "G": "#fff"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_it_reads_the_same_however_it_was_saved(tmp_path, encoding, end):
    (path := tmp_path / ".env").write_bytes(TEXT.replace("\n", end).encode(encoding))
    assert env_files.read(path) == VALUES


@pytest.mark.parametrize(
    "line", ["hush", "B: hush", 'B="hush', "B='a' hush", "B-C=hush", "B=\u201chush\u201d"]
)
def test_a_bad_line_is_named_and_not_quoted(tmp_path, line):
    (path := tmp_path / ".env").write_text(f"A=1\n{line}\n")
    with pytest.raises(SpaceError, match=r"line 2 of .* is not NAME=VALUE") as refusal:
        env_files.read(path)
    assert "hush" not in refusal.value.message


def test_a_command_gets_the_files_variables_and_the_option_wins(server, tmp_path):
    (path := tmp_path / ".env").write_text("A=file\nB=file\n")
    result = server.cli("run", "-e", "B=option", "--env-file", path, "sh", "-c", "echo $A $B")
    assert (result.stdout, result.stderr) == ("file option\n", "")
