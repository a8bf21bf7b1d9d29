"""The names that a guest may use, and the host's package indexes."""

import pytest

from spacebox.model.egress.packages import PackageSources
from spacebox.model.egress.policy import Destination, Kind, host_name


@pytest.mark.parametrize(
    ("text", "name"), [("API.Shop.Test.", "api.shop.test"), ("_a.1.test", "_a.1.test"), ("mirror", "mirror")]
)
def test_a_guests_name_is_matched_in_lower_case_and_with_no_last_dot(text, name):
    assert host_name(text) == name


@pytest.mark.parametrize(
    "text", ["198.51.100.9", "198.51.25609", "3325256713", "0xc6336409", "198.0X336409", "::1"]
)
def test_what_a_resolver_would_read_as_an_address_is_no_name(text):
    assert host_name(text) is None


@pytest.mark.parametrize(
    "text",
    [
        *(
            "",
            ".",
            ".shop.test",
            "a..test",
            "a.test..",
            "a.test\n",
            "a.test\0.shop.test",
            "a.test/.shop.test",
        ),
        *("a.test@b.shop.test", "a b.test", "*.shop.test", "\u212a.test"),
        pytest.param("a" * 64 + ".test", id="long label"),
        pytest.param("a." * 125 + "test", id="254 bytes"),
    ],
)
def test_a_malformed_name_is_no_name(text):
    assert host_name(text) is None


def test_a_doubt_takes_no_package_index_away_and_a_clear_answer_replaces_all():
    old, new = (Destination(Kind.DOMAIN, name) for name in ("old.test", "new.test"))
    earlier = PackageSources((old,), "old pip", "old npm")
    assert PackageSources((new,), "new pip").over(earlier) == PackageSources((new,), "new pip")
    doubtful = PackageSources((new,), "new pip", doubts=("npm hung",))
    assert doubtful.over(earlier) == PackageSources((new, old), "new pip", "old npm", "", ("npm hung",))
