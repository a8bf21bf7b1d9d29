"""Tests wait for conditions, never for a fixed time."""

import time

from harness.facts import IN_RIG, PATIENCE


def until(condition, seconds=60, pause=0.02):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds * PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {condition}"
        time.sleep(pause)
    return value


def eventually(condition):
    """For what stays true. On the rig's one CPU, eager asking would take half the time of what it awaits."""
    return until(condition, pause=1) if IN_RIG else until(condition)
