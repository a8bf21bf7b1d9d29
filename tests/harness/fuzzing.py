"""`python fuzzing.py TARGET [libFuzzer's options]`: a parser may refuse its input, and raise nothing else."""

import asyncio
import json
import ssl
import sys
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["spacebox"]):
    from spacebox.api.e2b import bodies
    from spacebox.client import targets
    from spacebox.gateway import masking, openings
    from spacebox.host import settings, typed_files
    from spacebox.model import times, webhooks
    from spacebox.model.builds import images, manifests, patterns, stages, steps
    from spacebox.model.egress import documents
    from spacebox.model.errors import SpaceError


def text_of(data):
    return data.decode(errors="surrogateescape")


def opening(data):
    assert openings.read(data, last=True) == (openings.read(data) or openings.read(data, last=True))


def dockerfile(data):
    read = stages.read(data.decode(errors="replace"), {"A": "a b"})
    for stage in read.needed():
        steps.plan(read, stage, steps.Setting())


def policy(data):
    """What is shown reads as the same."""
    read = documents.read_policy(typed_files.read_json(text_of(data), "it"))
    assert documents.read_policy(json.loads(json.dumps(documents.show_policy(read)))) == read


def words(data):
    parsers = (
        targets.read_ask,
        targets.read_secret_use,
        images.parse,
        webhooks.Endpoint.of,
        patterns.Ignored.read,
    )
    for parse in (
        *parsers,
        lambda text: targets.allowed([text]),
        lambda text: times.parse_duration(text, "it"),
    ):
        with suppress(SpaceError):
            parse(text_of(data))


def setting(data):
    name, _, value = text_of(data).partition("=")
    if name in settings.Settings.__dataclass_fields__:
        settings.parse({name: value})


def manifest(data):
    for parse in (manifests.read, manifests.read_config, lambda data: manifests.read_saved(data, None)):
        with suppress(SpaceError):
            parse(data)


def mask(data):
    """However it is cut, the secret does not pass and the length stays."""
    step, made = 1 + len(data) % 7, masking.Mask([b"abab"])
    passed = b"".join(made.feed(data[at : at + step]) for at in range(0, len(data), step)) + made.finish()
    assert (b"abab" in passed, len(passed)) == (False, len(data))


def multipart(data, loop=asyncio.new_event_loop()):  # noqa: B008
    async def chunks():
        for at in range(0, len(data), 5):
            yield data[at : at + 5]

    async def read():
        body = bodies.Multipart(chunks(), b"b")
        while await body.next_part() is not None:
            async for _ in body.content():
                pass

    loop.run_until_complete(read())


def _hello():
    outgoing = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(
            ssl.MemoryBIO(), outgoing, server_hostname="a.test"
        ).do_handshake()
    return outgoing.read()


_BLOB = {"mediaType": "application/vnd.oci.image.layer.v1.tar", "digest": "sha256:" + "0" * 64, "size": 1}
_POLICY = {
    "egress": {
        "allow": [{"domain": "a.test", "ports": [1]}, {"cidr": "10.0.0.0/8"}],
        "deny": [{"ip": "::1"}],
        "ask": [{"wildcard_domain": "*.a.test", "methods": ["PUT"], "path": "/*"}],
        "ask_timeout": "1m",
    },
    "tls_interception": "on",
}
SEEDS = {
    opening: [_hello(), b"GET / HTTP/1.1\r\nHost: a.test:80\r\n\r\n"],
    dockerfile: [
        b'# escape=\\\nARG A=1\nFROM x AS y\nENV B="${A:-c}${A%%b*}"\n'
        b'RUN <<E\nx\nE\nFROM y\nCOPY --from=y --chmod=7 ["a", "b"]\nUSER u:1\nWORKDIR $B\nADD a b\n'
    ],
    policy: [json.dumps(_POLICY).encode()],
    words: [
        b"POST,PUT https://a.test:1/*",
        b"N@a.test/p",
        b"r.test:5/a/b:c@sha256:" + b"0" * 64,
        b"[::1]:1",
        b"1.5m",
        b"!**/[a-z]",
    ],
    setting: [
        f"{name}={settings.spell(each.default)}".encode()
        for name, each in settings.Settings.__dataclass_fields__.items()
    ],
    manifest: [
        json.dumps(each).encode()
        for each in (
            {"schemaVersion": 2, "config": _BLOB, "layers": [_BLOB]},
            {"manifests": [_BLOB]},
            [{"Config": "c", "Layers": ["l"]}],
            {"config": {"Env": ["A=b"], "User": "u"}},
        )
    ],
    mask: [b"xababab"],
    multipart: [b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\nx\r\n--b--\r\n'],
}


def main(name, *options):
    def attempt(data):
        with suppress(SpaceError):
            target(data)

    (target,) = (each for each in SEEDS if each.__name__ == name)
    (corpus := Path("corpus")).mkdir()
    for number, seed in enumerate(SEEDS[target]):
        (corpus / str(number)).write_bytes(seed)
    atheris.Setup(["fuzzing", str(corpus), *options], attempt)
    atheris.Fuzz()


main(*sys.argv[1:])
