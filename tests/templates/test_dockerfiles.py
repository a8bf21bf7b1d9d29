"""Building Dockerfiles."""

import gzip
import tarfile
import uuid

import pytest
from harness import files
from harness.builds import build, layer_folder, release, submit
from harness.contract import refused
from harness.egress import add_secret, intercepting, policy, rule
from harness.facts import FIRECRACKER
from harness.images import digest, layer, member, with_shell

STAGES = """
ARG WORD=unset
FROM seed AS maker
ARG WORD
USER root
RUN mkdir /made && echo $WORD > /made/word && ln /made/word /made/twin && chown -R 12:34 /made

FROM seed
USER root
RUN rm /usr/bin/git; rm -r /usr/share/doc; mkdir /usr/share/doc; touch /usr/share/doc/only; \\
    groupadd -g 2000 crew; sleep 600 &
COPY --from=maker /made /opt/made
USER user:crew
WORKDIR /srv/app
ENV GREETING="hello there"
COPY --chown=user:crew --chmod=750 *.txt ./
RUN <<END
#!/usr/bin/env python3
import os
open("script", "w").write(f"{os.getuid()} {os.getgid()} {os.environ['GREETING']}\\n")
END
CMD ["ignored"]
"""


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["gvisor", FIRECRACKER])
def test_a_step_runs_on_the_runtime_that_is_asked_for(api, runtime):
    """On a small image, since a microVM's drive is made of all the layers below the step."""
    text = "FROM scratch\nADD shell.tar /\nRUN read -r line < /proc/version; echo $line > /kernel"
    built = build(api, text, [member("shell.tar", with_shell())], runtime=runtime, resources={"vcpu": 1})
    box = api.create(template=built.reference, runtime=runtime)
    assert files.read(box, "/kernel").decode().strip() == box.sh(
        ["sh", "-c", "read -r a < /proc/version; echo $a"]
    )


def test_stages_copies_and_settings_come_out_as_written(api, runtime):
    context, small = {"a.txt": "a", "b.txt": "b", "c.md": "c"}, {"memory_mib": 256, "vcpu": 1}
    built = build(api, STAGES, context, build_args={"WORD": "given"}, runtime=runtime, resources=small)
    box = api.create(template=built.reference, runtime=runtime)
    assert box.sh('pwd; id -g; echo "$GREETING/$WORD"; cat script /opt/made/word; ls /usr/share/doc').split(
        "\n"
    ) == [*("/srv/app", "2000", "hello there/", "1000 2000 hello there", "given", "only")]
    assert box.sh("stat -c '%n %u:%g %a %h' *.* /opt/made/twin").split("\n") == [
        *("a.txt 1000:2000 750 1", "b.txt 1000:2000 750 1", "/opt/made/twin 12:34 644 2")
    ]
    assert box.sh("test ! -e /usr/bin/git -a ! -e /made && ! pgrep sleep && stat -c %u .") == "1000"
    assert len(api.get("/v1/sandboxes").json()["data"]) == 1


@pytest.mark.slow
def test_a_step_is_cached_until_what_it_rests_on_changes(api):
    text = f"FROM seed\nRUN echo {uuid.uuid4()}\nCOPY a .\nRUN cat a"
    first = build(api, text, {"a": "one\n", "b": "one"})
    touched = build(api, text, [member("a", b"one\n", mode=0o644, mtime=5), member("b", b"two")])
    changed = build(api, text, {"a": "two\n"})
    assert [each.log.count("==> cached") for each in (first, touched, changed)] == [0, 3, 1]
    assert first.reference == touched.reference != changed.reference
    assert "\ntwo\n" in changed.log
    base, _, copy, _ = release(api)["inputs"]
    assert base["digest"] == release(api, "seed")["reference"].partition("@")[2]
    assert (copy["step"], copy["files"]) == ("COPY a .", {"a": digest(b"two\n")})


@pytest.mark.slow
def test_a_failed_build_shows_its_step_and_output_and_changes_nothing(api):
    good = build(api, "FROM scratch").reference
    error = build(api, "FROM seed\n\nRUN echo last words >&2; exit 3", settings={"description": "new"}).error
    assert (error["line"], error["reason"], error["output"]) == (3, "step_failed", "last words\n")
    assert "ended with 3" in error["message"]
    template = api.get("/v1/templates/app").json()
    assert ([each["reference"] for each in template["variants"]], template["description"]) == ([good], "")


def test_what_is_not_supported_is_refused_at_once_with_its_line(api):
    assert refused(submit(api, "FROM seed\nRUN --mount=type=cache,target=/x true"), 400) == {"line": "2"}
    for fields in ({}, {"dockerfile": "FROM seed", "image": "a"}, {"image": "a", "target": "b"}):
        refused(submit(api, **fields), 400)
    refused(submit(api, "FROM seed", settings={"resource": {}}), 422)
    assert api.get("/v1/builds?template=never").json()["data"] == []


def top_layer(server, *arguments, **fields):
    """Each path, with a file's text or a symlink's target."""
    assert build(server.api, *arguments, **fields).reference
    top = layer_folder(server, release(server.api)["layers"][-1])
    return {
        str(path.relative_to(top)): f"-> {path.readlink()}" if path.is_symlink() else path.read_text()
        for path in top.rglob("*")
        if path.is_symlink() or not path.is_dir()
    }


def symlink(name, target):
    return member(name, type=tarfile.SYMTYPE, linkname=target)


CONTEXT = [
    *(member(name, name.encode()) for name in ("a", "d/b", "d/e/c", "d/.hidden")),
    symlink("d/link", "../a"),
    symlink("out", "/etc/hostname"),
    member("packed.tgz", gzip.compress(layer(member("../../x/y", b"y")), mtime=0)),
    member("linked.tar", layer(member("real/"), symlink("door", "real"), member("door/f", b"f"))),
    member("loop.tar", layer(symlink("door", "door"), member("door/f"))),
]
FOLDER = {"t/b": "d/b", "t/e/c": "d/e/c", "t/.hidden": "d/.hidden", "t/link": "-> ../a"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "made"),
    [
        ("COPY a /t", {"t": "a"}),
        ("COPY a /t/", {"t/a": "a"}),
        ("COPY a /etc", {"etc/a": "a"}),
        ("COPY ../../a /bin/", {"usr/bin/a": "a"}),
        ("COPY d /t", FOLDER),
        ("COPY d/link /t/", {"t/link": "a"}),
        ("COPY d/*/? a none* /t/", {"t/c": "d/e/c", "t/a": "a"}),
        ("ADD packed.tgz /t", {"t/x/y": "y"}),
        ("ADD linked.tar /t", {"t/door": "-> real", "t/real/f": "f"}),
        ("ADD a /t", {"t": "a"}),
        ("COPY <<END /t\n$LANG\nEND", {"t": "C.UTF-8\n"}),
        ("COPY --from=seed /etc/debian_version /usr/lib/os-release /t/", None),
    ],
)
def test_a_copy_puts_files_where_docker_does(server, line, made):
    found = top_layer(server, f"FROM seed\n{line}", CONTEXT)
    assert found == made if made else set(found) == {"t/debian_version", "t/os-release"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("COPY gone /", "no 'gone' to copy"),
        ("COPY out /", "no 'out' to copy"),
        ("COPY --chown=stranger a /", "'stranger' is not in the image's /etc/passwd"),
        ("COPY a /etc/passwd/a", "not a directory"),
        ("COPY --from=seed:none a /", "no release of that template; for an image"),
        ("ADD loop.tar /", "leads to itself"),
    ],
)
def test_a_copy_that_cannot_be_made_names_its_line_and_cause(api, line, words):
    error = build(api, f"FROM seed\n{line}", CONTEXT).error
    assert (error["line"], words in error["message"]) == (2, True), error


def test_a_copy_leaves_the_folders_above_it_as_they_were(server):
    top_layer(server, "FROM seed\nCOPY a /home/user/new/\nWORKDIR /etc", CONTEXT)
    _, added = release(server.api)["layers"]
    home = layer_folder(server, added) / "home/user"
    assert [path.stat().st_uid for path in (home, home / "new")] == [1000, 0]


@pytest.mark.slow
def test_an_add_downloads_through_the_gateway_and_checks_the_checksum(server, api):
    assert (
        "/greeting" in top_layer(server, "FROM scratch\nADD https://origin.test/greeting /t/")["t/greeting"]
    )
    for line, fields, words in (
        (f"ADD --checksum={digest(b'')} http://origin.test/a /", {}, "its checksum is"),
        ("ADD http://inside.corp.test/a /", {}, "the address is private"),
        ("ADD https://untrusted.bad.test/a /", {}, "certificate"),
        ("ADD http://origin.test/a /", {"network_policy": policy("other.test")}, "no entry of the policy"),
    ):
        assert words in build(api, f"FROM scratch\n{line}", **fields).error["message"]


@pytest.mark.slow
def test_a_run_reaches_public_hosts_and_no_private_one(api, world):
    assert build(api, "FROM seed\nRUN curl -f http://origin.test/step", no_cache=True).reference
    assert [each.target for each in world.requests] == ["/step"]
    assert "is private" in build(api, "FROM seed\nRUN curl -f http://inside.corp.test").error["message"]
    assert build(api, "FROM seed\nRUN --network=none curl -f http://origin.test").error["line"] == 2
    assert len(world.requests) == 1


@pytest.mark.slow
def test_a_credential_rule_works_in_a_step_and_leaves_nothing_in_its_layer(server, api, world):
    secret = uuid.uuid4().hex
    rules = [rule(add_secret(api, secret), "origin.test", scheme="bearer")]
    text = "FROM seed\nRUN curl -f https://origin.test/ > reply"
    made = top_layer(server, text, network_policy=intercepting("origin.test", rules=rules))
    assert world.requests[0].headers["authorization"] == f"Bearer {secret}"
    assert list(made) == ["home/user/reply"]
    assert secret not in made["home/user/reply"]


@pytest.mark.slow
def test_a_step_that_makes_the_trust_store_anew_leaves_the_gateways_ca_out(api):
    text = "FROM seed\nUSER root\nRUN update-ca-certificates -f && ls /etc/ssl/certs/spacebox.pem"
    made = build(api, text, network_policy=intercepting("origin.test")).reference
    look = "grep -c BEGIN /etc/ssl/certs/ca-certificates.crt; find /etc/ssl/certs -xtype l"
    assert api.create(template=made).sh(look) == api.create().sh(look)


@pytest.mark.slow
def test_a_flood_of_output_is_cut_and_its_end_is_shown(api):
    built = build(api, "FROM seed\nRUN yes | head -c 20M; printf 'the\\0end\\377'; false")
    assert built.error["line"] == 2
    assert len(built.log) < 5 << 20
    assert "the\ufffdend\ufffd" in built.log[-200:]


def test_a_template_from_scratch_needs_no_program(api):
    box = api.create(template=build(api, "FROM scratch\nCOPY a /", {"a": "alone"}).reference)
    assert files.read(box, "/a") == b"alone"
