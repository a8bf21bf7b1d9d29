"""Choosing a runtime and a size."""

from itertools import combinations, product

import pytest

from spacebox.model.errors import Code, SpaceError
from spacebox.model.shapes import RUNTIME_SPELLINGS, Resources, RuntimeName, Size, choose_runtime

FC, CH, GV = RuntimeName.FIRECRACKER, RuntimeName.CLOUD_HYPERVISOR, RuntimeName.GVISOR
HOSTS = [host for count in range(4) for host in combinations((GV, CH, FC), count)]


def chosen(asked, available, fallback):
    try:
        return choose_runtime(asked, available, fallback, {})
    except SpaceError as error:
        assert (error.code, error.details) == (Code.FAILED_PRECONDITION, {"reason": "runtime_unavailable"})
        return None


@pytest.mark.parametrize("fallback", [None, GV])
def test_with_no_wish_the_strongest_runtime_is_taken(fallback):
    assert [chosen(None, host, fallback) for host in ([GV], [GV, CH], [GV, CH, FC])] == [GV, CH, FC]


def test_without_a_fallback_a_request_gets_its_runtime_or_nothing():
    for asked, host in product(RuntimeName, HOSTS):
        assert chosen(asked, host, None) is (asked if asked in host else None)


def test_the_fallback_stands_in_only_for_a_runtime_that_is_missing():
    for asked, host in product(RuntimeName, HOSTS):
        assert chosen(asked, host, GV) is (asked if asked in host else GV if GV in host else None)


def test_a_refusal_names_the_cause_and_the_setting():
    with pytest.raises(SpaceError, match=r"cannot run firecracker: no KVM\. .*SPACE_RUNTIME_FALLBACK=gvisor"):
        choose_runtime(FC, [GV], None, {FC: "no KVM"})


def test_a_refusal_does_not_offer_gvisor_where_it_is_forbidden():
    with pytest.raises(SpaceError, match=r"cannot run gvisor: forbidden\. .* to get firecracker$"):
        choose_runtime(GV, [FC], None, {GV: "forbidden"})


@pytest.mark.parametrize("asked", [None, GV])
def test_a_host_with_no_runtime_points_to_doctor(asked):
    with pytest.raises(SpaceError, match="spacebox doctor"):
        choose_runtime(asked, [], None, {})


def test_each_runtime_has_a_long_and_a_short_spelling():
    long = {"firecracker": FC, "cloud-hypervisor": CH, "gvisor": GV}
    assert long | {"fc": FC, "ch": CH, "gv": GV} == RUNTIME_SPELLINGS


def test_defaults_fill_only_what_was_not_asked_for():
    default = Size(1, 512, 4096)
    assert Resources(memory_mib=128).resolve(default) == Size(1, 128, 4096)
    assert Resources(vcpu=2, disk_mib=1).resolve(default) == Size(2, 512, 1)
