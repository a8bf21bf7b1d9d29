"""Words mean what they do to a shell."""

import itertools
import subprocess
import time

import pytest

from spacebox.model.builds import expansion
from spacebox.model.errors import SpaceError

VARIABLES = {"FILE": "lib/a.tar.gz", "EMPTY": "", "STARS": "a*b[c]"}
WORDS = [
    *(r"a\ b\$FILE", "'$FILE\\'", r'"$FILE \$ \n \" it' + "'s\"", "$FILE.$ABSENT.${FILE}x", "a$", "$."),
    *(f"${{{name}{sign}other}}" for name in ("FILE", "EMPTY", "ABSENT") for sign in ("-", ":-", "+", ":+")),
    *("${ABSENT:-${EMPTY:-'a}b'}}", "${FILE:?}", "${FILE#*.}", "${FILE##*.}", "${FILE%.*}", "${FILE%%.*}"),
    *("${FILE#?}", "${FILE%x}", r"${STARS#a\*}", "${FILE/./-}", "${FILE//./}", r"${FILE/\//:}"),
]


def by_bash(script):
    return subprocess.check_output(["/bin/bash", "-c", script], env=VARIABLES, text=True)


def test_a_word_expands_as_in_bash():
    expected = by_bash("\n".join(f'x={word}; echo "$x"' for word in WORDS)).splitlines()
    assert {word: expansion.word(word, VARIABLES) for word in WORDS} == dict(
        zip(WORDS, expected, strict=True)
    )


def test_every_short_pattern_trims_as_in_bash():
    patterns = map("".join, itertools.product(["", "a", ".", "*", "?", r"\*"], repeat=3))
    forms = itertools.product(("FILE", "STARS", "EMPTY"), ("#", "##", "%", "%%"), patterns)
    words = ["${" + "".join(form) + "}" for form in forms]
    expected = by_bash("\n".join(f'x={word}; echo "$x"' for word in words)).splitlines()
    assert [expansion.word(word, VARIABLES) for word in words] == expected


def test_no_pattern_makes_trimming_slow():
    began = time.process_time()
    assert expansion.word(("${A##*" + "a" * 500 + "b*}") * 50, {"A": "a" * 1024}) == "a" * 1024 * 50
    assert time.process_time() - began < 2


def test_a_here_document_expands_as_in_bash():
    text = '"$FILE" \'${EMPTY:-x}\' \\$FILE \\n \\\\ \\"\n'
    assert expansion.document(text, VARIABLES) == by_bash(f"/bin/cat <<END\n{text}END")


def test_no_command_is_run():
    assert expansion.word("$(id)`id`", {}) == "$(id)`id`"


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("${", "no form"),
        ("${FILE:1:2}", "no form"),
        ("${FILE:-x", "closing }"),
        ("'open", "closing '"),
        ("${FILE/*/x}", "wildcard"),
        ("${A:-" * 17 + "}" * 17, "nested"),
        ("$LONG" * 200, "longer than"),
        ("${LONG//a/$LONG}", "longer than"),
        ("${LONG#b}", "up to 1024"),
    ],
    ids=lambda value: value[:20],
)
def test_a_word_that_is_broken_or_grows_without_bound_is_refused(word, cause):
    with pytest.raises(SpaceError, match=cause):
        expansion.word(word, VARIABLES | {"LONG": "a" * 2000})
