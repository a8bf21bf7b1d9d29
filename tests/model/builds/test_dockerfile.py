"""From a Dockerfile's text to its steps."""

import re
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from spacebox.model.builds import stages, steps
from spacebox.model.builds.steps import Copy, MakeDirectory, Setting
from spacebox.model.errors import SpaceError

SAMPLE = """\
# syntax=docker/dockerfile:1
ARG VERSION=3.12
FROM python:${VERSION}-slim AS Build
ARG VERSION
WORKDIR /src
RUN apt-get update \\
    # the compiler

    && apt-get install -y gcc
COPY <<-END /src/version
\tpython "$VERSION"
\tEND

FROM build AS unused
RUN false

FROM seed
ENV PATH=/app/bin:$PATH GREETING="good day"
USER user:users
COPY --from=build --chown=user --chmod=755 /src/*.so /src/version lib
CMD ["serve"]
"""


def planned(text, **given):
    """The work of the stages that are needed, and the last setting."""
    dockerfile, ends, work = stages.read(text, given), {}, []
    for stage in dockerfile.needed():
        found, ends[stage.index] = steps.plan(dockerfile, stage, ends.get(stage.base, Setting()))
        work += [step.work for step in found if step.work]
    return work, ends[stage.index]


def last(body, **given):
    return planned(f"FROM seed\n{body}", **given)[0][-1]


def test_stages_arguments_and_flags_come_out_as_written():
    dockerfile = stages.read(SAMPLE, {"VERSION": "3.13"})
    assert [stage.base for stage in dockerfile.needed()] == ["python:3.13-slim", "seed"]
    assert [stage.name for stage in dockerfile.needed("UNUSED")] == ["build", "unused"]
    (folder, run, document, copy), setting = planned(SAMPLE, VERSION="3.13")
    assert folder == MakeDirectory("/src", "root")
    assert run.argv == ("/bin/sh", "-c", "apt-get update     && apt-get install -y gcc")
    assert (run.env["VERSION"], run.workdir) == ("3.13", "/src")
    assert (document.documents, document.target) == ({"END": 'python "3.13"\n'}, "/src/version")
    assert copy == Copy(0, ("src/*.so", "src/version"), (), {}, "/lib/", "user", 0o755, False, None)
    assert (setting.user, setting.env["GREETING"], setting.arguments) == ("user:users", "good day", {})
    assert setting.env["PATH"].startswith("/app/bin:/usr/local/sbin:")


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE.replace("\n", "\r\n"),
        "\ufeff" + SAMPLE,
        re.sub(r"(?m)^[A-Z]+ ", lambda keyword: f"  {keyword[0].lower()}\t", SAMPLE).replace(" AS ", " as "),
        SAMPLE.replace("\\\n", "\\ \t\n"),
        "# escape=`\n" + SAMPLE.replace("\\\n", "`\n"),
        SAMPLE.rstrip(),
    ],
    ids=["crlf", "bom", "lower case", "space after the escape", "backtick", "no last line break"],
)
def test_it_reads_the_same_however_it_was_saved(saved):
    assert planned(saved) == planned(SAMPLE)


@pytest.mark.parametrize(
    ("body", "argv"),
    [
        ('RUN ["echo", "$A", "<<B"]', ["echo", "$A", "<<B"]),
        (
            "RUN [ -e x ] && echo '<<B' $((1<<2)) # c",
            ["/bin/sh", "-c", "[ -e x ] && echo '<<B' $((1<<2)) # c"],
        ),
        ('SHELL ["bash", "-ec"]\nRUN <<A\n# kept\none \\\n\nA', ["bash", "-ec", "# kept\none \\\n\n"]),
        (
            "RUN cat <<A >a && cat << 'B'\n1\nA\n$2\nB",
            ["/bin/sh", "-c", "cat <<A >a && cat << 'B'\n1\nA\n$2\nB"],
        ),
    ],
)
def test_a_command_reaches_its_shell_untouched(body, argv):
    assert list(last(body).argv) == argv


def test_a_here_document_with_its_own_interpreter_is_a_script():
    run = last("RUN --network=none <<A\n#!/usr/bin/env python3\nprint(1)\nA")
    assert (run.argv, run.script, run.networked) == ((), "#!/usr/bin/env python3\nprint(1)\n", False)


@pytest.mark.parametrize(
    ("body", "patterns", "target"),
    [
        ("WORKDIR /a\nWORKDIR b\nCOPY . .", (".",), "/a/b/"),
        ('COPY ["two words", "/x/y"]', ("two words",), "/x/y"),
        ("COPY ../../etc/passwd //x/../y/", ("etc/passwd",), "/y/"),
        ("ARG D=out\nCOPY --link ./$D/ /", ("out",), "/"),
    ],
)
def test_a_copy_stays_inside_its_origin_and_knows_when_its_target_is_a_directory(body, patterns, target):
    assert (last(body).patterns, last(body).target) == (patterns, target)


def test_add_takes_a_url_with_its_checksum():
    copy = last(f"ADD --checksum=sha256:{'0' * 64} https://files.test/a.tar /opt/")
    assert (copy.urls, copy.patterns, copy.unpacks) == (("https://files.test/a.tar",), (), True)


@pytest.mark.parametrize(
    ("body", "given", "value"),
    [
        ("ARG A=1", {"A": "2"}, "2"),
        ("ARG A=1", {"A": ""}, ""),
        ("ARG A", {}, None),
        ("", {"A": "2"}, None),
        ("ENV A=1\nARG A=2", {"A": "3"}, "1"),
        ("ENV A two  words", {}, "two  words"),
        ("ENV B=old\nENV B=new A=$B", {}, "old"),
        ("ARG TARGETARCH\nENV A=$TARGETARCH", {}, "amd64"),
        ("ARG A=1\nFROM seed", {}, None),
    ],
)
def test_a_variable_has_the_value_that_docker_gives_it(body, given, value):
    assert last(f"{body}\nRUN true", **given).env.get("A") == value


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("ONBUILD RUN true", "not supported"),
        ("&& true", "lack its \\"),
        ("RUN --mount=type=cache,target=/a true", "'--mount' of RUN is not supported"),
        ("RUN --network=host true", "default or none"),
        ("RUN", "nothing after it"),
        ("RUN [1]", "double quotes"),
        ("RUN []", "1 to 4096 entries"),
        ("RUN <<END\ntrue\nEND ", "no end"),
        ("COPY a", "SOURCE... TARGET"),
        ("COPY --chown user a b", "--chown=VALUE"),
        ("COPY --chmod=u+x a b", "octal"),
        ("COPY --chmod=1 --chmod=2 a b", "twice"),
        ("COPY --from=0 a b", "no earlier stage"),
        ("COPY --from=later a b\nFROM seed AS later", "no earlier stage"),
        ("COPY https://files.test/a b", "ADD does"),
        ("ADD https://git.test/a.git b", "clone it"),
        ("ADD --checksum=md5:0 https://files.test/a b", "sha256:HEX"),
        ("ENV A=two words", "in quotes"),
        ("ENV A = 1", "no space"),
        ("ENV A", "NAME=VALUE"),
        ('ENV A="open', 'closing "'),
        ("ENV A=${B:?needed}", "needed"),
        ("SHELL bash -c", "JSON"),
        (r'SHELL ["\ud800"]', "not valid Unicode"),
        (r'SHELL ["\u0000"]', "NUL"),
        ("ADD https://me:word@files.test/a b", "--secret"),
        ("RUN <<END\ntrue\nEND ", "line 6 has blank space"),
        ("USER a # b", "USER NAME"),
        ("WORKDIR C:/work", "Windows"),
        ("FROM a b", "AS NAME"),
        ("FROM $ABSENT", "is empty"),
        ("FROM --platform=linux/arm64 a", "builds for linux/amd64"),
    ],
)
def test_what_is_wrong_or_unsupported_is_an_error_with_its_line(body, cause):
    with pytest.raises(SpaceError, match=f"^line 4 of the Dockerfile: .*{re.escape(cause)}"):
        planned(f"FROM \\\n  seed\n# comment\n{body}")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# only this", "no FROM"),
        ("RUN true\nFROM seed", "line 1 .* only ARG"),
        ("# syntax=other.test/frontend\nFROM seed", "line 1 .* not supported"),
        ("FROM a AS x\nFROM b AS X", "line 2 .* name of its own"),
        ("FROM a\n" * 1001, "line 1001 .* more than 1000"),
        ("ARG A=a\n" + "ARG B=${A##*b}\n" * 51, "line 52 .* 50 times"),
        ("#" * 2**18 + "\n", "the limit is 262144"),
        ("FROM a\nENV A=12345678\n" + "ENV A=$A$A\n" * 60, "line 13 .* the limit is 8192"),
        ("ARG A=12345678\n" + "ARG A=$A$A\n" * 60, "line 12 .* the limit is 8192"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_is_wrong_as_a_whole_or_too_large_is_refused(text, cause):
    with pytest.raises(SpaceError, match=cause):
        planned(text)


@pytest.mark.parametrize(
    "body",
    [
        "ENV" + " B=x$A" * 40,
        "COPY" + " x$A" * 140 + " /",
        ("COPY <<END /\n" + "$A" * 30 + "\nEND\n") * 5,
        "FROM $A",
        "COPY --from=$A a /",
    ],
    ids=lambda value: value[:10],
)
def test_many_uses_of_a_variable_do_not_fill_the_memory(body):
    with pytest.raises(SpaceError, match=r"longer than|the limit is 1024"):
        planned(f"ARG A\nFROM seed\nARG A\n{body}", A="a" * 8000)


def test_a_shift_in_arithmetic_opens_no_here_document():
    command = "cat <<END && echo $((1 << (2 + 1))) $(( 1 <<2 ))\ntext\nEND"
    assert last(f"RUN {command}").argv[-1] == command


PIECES = [
    *"\n\n \\\"'$#=[]{}`-/*",
    "<<",
    "--",
    "A",
    "FROM ",
    "RUN ",
    "COPY ",
    "ENV ",
    "ARG ",
    "--from=",
    "${A",
]


@settings(max_examples=300, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from(PIECES), max_size=12), st.sampled_from(["RUN", "COPY", "ENV", "ARG", "USER"]))
def test_any_text_gives_steps_with_absolute_places_or_a_refusal(pieces, keyword):
    with suppress(SpaceError):
        work, _ = planned(f"FROM seed\n{keyword} {''.join(pieces)}")
        assert all(each.target[0] == "/" for each in work if isinstance(each, Copy))
