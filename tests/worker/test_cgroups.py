"""Cgroups on the host's own kernel."""

import asyncio
import os
import subprocess

from harness.facts import FACTS

from spacebox.wire import codec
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
