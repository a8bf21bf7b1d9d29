"""A secret that an origin echoes."""

import base64
import html
import json
from itertools import pairwise
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from spacebox.gateway.masking import Mask, forms

bounded = settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))

SECRET = 'tok/en+"~~~???" 4&2'
secrets = st.text([chr(code) for code in range(33, 127) if chr(code) != "*"], min_size=1, max_size=24)
borders = st.sets(st.integers(0, 200), max_size=12).map(lambda cuts: [0, *sorted(cuts), None])


def basic(secret, username="git"):
    return base64.b64encode(f"{username}:{secret}".encode()).decode()


def streamed(mask, pieces):
    return b"".join(map(mask.feed, pieces)) + mask.finish()


@bounded
@given(secrets, st.lists(st.binary(max_size=6) | st.integers(0, 3), max_size=8), borders)
def test_in_any_pieces_a_reply_keeps_its_length_and_loses_the_secret_and_its_basic_form(secret, parts, cuts):
    echoes = [each.encode() for each in (secret, basic(secret), secret[:-1], "\n")]
    reply = b"".join(echoes[part] if isinstance(part, int) else part for part in parts)
    needles = forms(secret, f"Basic {basic(secret)}")
    masked = streamed(Mask(needles), (reply[start:end] for start, end in pairwise(cuts)))
    assert masked == Mask(needles).whole(reply)
    assert echoes[0] not in masked and echoes[1] not in masked
    assert all(new in (old, ord("*")) for old, new in zip(reply, masked, strict=True))


@bounded
@given(st.sets(st.text("ab", min_size=1, max_size=5), max_size=3), st.text("ab\n", max_size=30), borders)
def test_exactly_the_bytes_of_a_secret_are_masked_also_where_secrets_overlap(needles, reply, cuts):
    found = [(at, len(each)) for each in needles for at in range(len(reply)) if reply.startswith(each, at)]
    covered = {index for at, size in found for index in range(at, at + size)}
    expected = "".join("*" if index in covered else each for index, each in enumerate(reply))
    pieces = (reply[start:end].encode() for start, end in pairwise(cuts))
    assert streamed(Mask(map(str.encode, needles)), pieces).decode() == expected


@pytest.mark.parametrize(
    "echo",
    [
        *(SECRET, basic(SECRET), quote(SECRET), quote(SECRET, safe=""), quote_plus(SECRET)),
        *(json.dumps(SECRET)[1:-1], json.dumps(SECRET)[1:-1].replace("/", "\\/"), quote_plus(basic(SECRET))),
        *(quote_plus(SECRET).lower(), json.dumps(SECRET)[1:-1].replace("&", "\\u0026"), html.escape(SECRET)),
    ],
)
def test_an_echo_in_a_url_json_or_html_is_masked_even_a_byte_at_a_time(echo):
    pieces = (each.encode() for each in f"<{echo}>")
    assert streamed(Mask(forms(SECRET, f"Basic {basic(SECRET)}")), pieces) == b"<" + b"*" * len(echo) + b">"


@pytest.mark.parametrize(
    "echo", [r"ab+c/d\u003d", r"ab\u002Bc/d=", "ab+c&#x2F;d&#x3D;", "ab&#43;c/d=", "ab&#x2b;c&#x2f;d&#x3d;"]
)
def test_an_echo_is_masked_whichever_signs_its_encoder_escapes(echo):
    assert Mask(forms("ab+c/d=", "ab+c/d=")).whole(echo.encode()) == b"*" * len(echo)


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
@pytest.mark.parametrize("lead", ["a:", "ab:", "abc:"])
def test_a_secret_anywhere_in_base64_leaves_at_most_its_two_edges(encode, lead):
    masked = Mask(forms(SECRET, f"Bearer {SECRET}")).whole(encode(f"{lead}{SECRET} and more".encode()))
    assert masked.count(b"*") >= len(SECRET) * 8 // 6 - 1


@pytest.mark.parametrize(
    ("secret", "part"),
    [
        ("Bearer 0123456789", "0123456789"),
        (f"Basic {basic('0123456789')}", basic("0123456789")),
        (f"Basic {basic('0123456789')}", "0123456789"),
        ("Basic not-base64!", "not-base64!"),
    ],
)
def test_a_secret_that_is_a_whole_header_is_masked_without_its_scheme_too(secret, part):
    assert Mask(forms(secret, secret)).whole(part.encode()) == b"*" * len(part)


def test_a_reply_with_no_secret_is_untouched():
    reply = b'WWW-Authenticate: Basic, Bearer\n{"user": "git"}' + SECRET[:-1].encode() + bytes(range(256))
    assert Mask(forms(SECRET, f"Basic {basic(SECRET)}")).whole(reply) == reply


@pytest.mark.parametrize("needle", [b"a", b"a" * 8192, b"ab" * 4096], ids=["short", "long", "two letters"])
def test_a_secret_that_repeats_itself_is_not_searched_for_at_every_byte(needle):
    class Counted(bytes):
        def __radd__(self, held):
            return Counted(held + bytes(self))

        def find(self, *arguments):
            searches.append(arguments)
            return super().find(*arguments)

    searches, run = [], needle[:2] * 20_001
    assert Mask([needle]).whole(Counted(b"<" + run + b">")) == b"<" + b"*" * len(run) + b">"
    assert 0 < len(searches) < 50


def test_a_stream_of_lines_is_not_delayed():
    assert Mask([b"0123456789"]).feed(b"data: 0123456789 012\n\n") == b"data: ********** 012\n\n"


def test_what_is_held_back_is_shorter_than_the_secret_and_tells_nothing_of_a_guess():
    passed = {len(Mask([b"0123456789"]).feed(b"x" * 97 + guess)) for guess in (b"012", b"013", b"xxx")}
    assert passed == {91}


def test_one_text_leaves_nothing_behind_for_the_next():
    mask = Mask([b"0123456789"])
    assert [mask.whole(b"01234"), mask.whole(b"56789")] == [b"01234", b"56789"]
