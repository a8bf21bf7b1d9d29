"""Pytest hooks that share out the selected tests between the host's pytests and the rigs."""

import json
import os
from itertools import chain, groupby, pairwise
from pathlib import Path

import pytest

from harness.facts import FACTS

__all__ = [
    "pytest_collection_finish",
    "pytest_collection_modifyitems",
    "pytest_ignore_collect",
    "pytest_runtestloop",
]

# Taken out of the environment, since it is not meant for a pytest that a test starts.
_SHARE = json.loads(os.environ.pop("SPACEBOX_TEST_SHARE", "{}"))


def _needs_firecracker(item):
    return item.get_closest_marker("firecracker") is not None


def pytest_ignore_collect(collection_path):
    """Under emulation, importing a module only to deselect its tests takes seconds."""
    if "files" in _SHARE and not any(Path(file).is_relative_to(collection_path) for file in _SHARE["files"]):
        return True
    return None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if "firecracker" in _SHARE:
        wanted = _SHARE["firecracker"]
        kept = [item for item in items if _needs_firecracker(item) == wanted]
        config.hook.pytest_deselected(items=list(set(items) - set(kept)))
        items[:] = kept


def _claim(port, place):
    """Whether the test at this place in the list is this rig's: the host gives it to the first that asks."""
    os.write(port, b"%d\n" % place)
    return os.read(port, 1) == b"+"


def _unclaimed_files(items, folder):
    """The tests of each file that the other half has not begun."""
    for place, (_, tests) in enumerate(groupby(items, lambda item: item.path)):
        try:
            (folder / str(place)).mkdir()
        except FileExistsError:
            continue
        yield from tests


def pytest_runtestloop(session):
    if not ("claims_fd" in FACTS or "claims" in _SHARE) or session.testsfailed:
        return None
    if "claims" in _SHARE:
        ours = _unclaimed_files(session.items, Path(_SHARE["claims"]))
    else:
        places = range(len(session.items))[:: -1 if _SHARE["backwards"] else 1]
        ours = (session.items[place] for place in places if _claim(FACTS["claims_fd"], place))
    # Fixtures are torn down as far as the next test does not share them.
    for item, following in pairwise(chain(ours, [None])):
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        if reason := session.shouldfail or session.shouldstop:
            raise session.Failed(reason)
    return True


def pytest_collection_finish(session):
    if "survey_fd" in _SHARE:
        files = [str(item.path) for item in session.items if _needs_firecracker(item)]
        others = not all(map(_needs_firecracker, session.items))
        fixtures = sorted({name for item in session.items for name in item.fixturenames})
        os.write(
            _SHARE["survey_fd"],
            json.dumps({"rig_files": files, "others": others, "fixtures": fixtures}).encode(),
        )
