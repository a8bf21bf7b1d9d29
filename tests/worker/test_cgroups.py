"""Cgroups on the host's own kernel."""

import asyncio
import os
import subprocess

import pytest
from harness.facts import FACTS

from spacebox.wire import codec
from spacebox.worker import cgroups
from spacebox.worker.cgroups import Cgroup


def test_a_cgroup_takes_a_process_even_if_its_parent_was_only_half_made(sealed):
    parent = codec.decode(Cgroup, FACTS["cgroup"]).child("half-made")
    child = parent.child("child")
    for folder in parent.paths:
        os.mkdir(folder)
    try:
        child.create()
        assert subprocess.run(child.enter(["true"])).returncode == 0
    finally:
        for cgroup in (child, parent):
            asyncio.run(cgroup.destroy())


def test_a_file_of_a_cgroup_that_goes_while_it_is_open_counts_as_missing(sealed):
    cgroup = codec.decode(Cgroup, FACTS["cgroup"]).child("going")
    cgroup.create()
    with open(cgroup.memory_limit_file, "rb") as held:
        asyncio.run(cgroup.destroy())
        with pytest.raises(FileNotFoundError):
            cgroups._read(f"/proc/self/fd/{held.fileno()}")
