"""Patterns of COPY and of .dockerignore, and the names of images."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spacebox.model.builds import images
from spacebox.model.builds.patterns import Ignored, Pattern
from spacebox.model.errors import SpaceError


@pytest.mark.parametrize(
    ("text", "ignored", "kept"),
    [
        ("*.md", ["a.md", ".md", "a.md/inside"], ["docs/a.md"]),
        ("/build/\n./a/../tmp", ["build", "build/x", "tmp"], ["src/build", "builder"]),
        ("**/*.pyc", ["a.pyc", "a/b/c.pyc"], ["a.py"]),
        ("**.log", ["a.log", "a/b.log"], ["log"]),
        ("a/**", ["a/b", "a/b/c"], ["a"]),
        ("a/**/z", ["a/z", "a/b/c/z"], ["a/bz"]),
        ("*\n! src \nsrc/*.key", [".env", "src/a.key"], ["src", "src/a/b.key"]),
        ("\ufeff.env\r\n#x\r\n #y\r\n", [".env", "#y"], ["#x"]),
        ("[a-c]?\nx[^0-9]\n\\*\ny[!a]", ["b1", "xx", "*", "y!", "ya"], ["d1", "x1", "z", "yb"]),
    ],
)
def test_the_last_line_that_covers_a_path_decides(text, ignored, kept):
    assert list(filter(Ignored.read(text).has, ignored + kept)) == ignored


PATHS = st.lists(st.sampled_from("ab"), min_size=1, max_size=3).map("/".join)
RULES = st.tuples(
    st.sampled_from(["", "!"]), st.lists(st.sampled_from(["a", "b", "*", "**"]), min_size=1, max_size=3)
).map(lambda rule: rule[0] + "/".join(rule[1]))


@settings(max_examples=200, deadline=None)
@given(st.lists(RULES, max_size=4), PATHS, PATHS)
def test_a_walk_passes_no_folder_by_that_holds_something_to_keep(rules, folder, rest):
    ignored = Ignored.read("\n".join(rules))
    assert ignored.has(f"{folder}/{rest}") or not ignored.has_all_in(folder)


def test_a_walk_passes_a_folder_by_that_no_exception_reaches():
    ignored = Ignored.read("*\n!src/main.py")
    assert (ignored.has_all_in("node_modules"), ignored.has_all_in("src")) == (True, False)


@pytest.mark.parametrize("line", ["!", "a[b", "a\\"])
def test_a_broken_pattern_is_an_error_with_its_line(line):
    with pytest.raises(SpaceError, match=r"line 2 of \.dockerignore"):
        Ignored.read(f"fine\n{line}")


def test_a_source_matches_at_its_own_depth_alone():
    assert list(filter(Pattern.of("**/*.so").matches, ["a.so", "a/b.so", "a/b/c.so"])) == ["a/b.so"]


def test_no_pattern_makes_the_search_branch_out():
    assert not Ignored.read("**/" * 40 + "*a" * 40 + "b").has("/".join(["a" * 200] * 15))


DIGEST = f"sha256:{'0' * 64}"


@pytest.mark.parametrize(
    ("text", "registry", "whole"),
    [
        ("debian", None, "debian:latest"),
        ("team/my__app-x:V1.0", None, "team/my__app-x:V1.0"),
        ("localhost/a", "localhost", "localhost/a:latest"),
        ("localhost:5000", None, "localhost:5000"),
        (f"Images.Test:5000/a/b:1@{DIGEST}", "images.test:5000", f"images.test:5000/a/b@{DIGEST}"),
    ],
)
def test_an_image_has_a_registry_only_if_its_first_part_is_a_host(text, registry, whole):
    assert (images.parse(text).registry, str(images.parse(text))) == (registry, whole)


@pytest.mark.parametrize(
    "text",
    ["", "Debian", "-a", "a/../b", "a:", "a@sha256:00", "https://a.test/b", "u:hidden@a.test/b", "a" * 513],
)
def test_a_name_that_is_no_image_is_refused_and_a_password_in_it_is_not_repeated(text):
    with pytest.raises(SpaceError, match="is not an image") as refusal:
        images.parse(text)
    assert "hidden" not in refusal.value.message
