"""What the scenarios share, since they run without pytest."""

import time
from contextlib import contextmanager


@contextmanager
def raises(kind, text=""):
    try:
        yield
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__}")


def until(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, condition
        time.sleep(0.05)
    return value


def equal(found, expected):
    assert found == expected, f"{found!r:.2000} is not {expected!r:.2000}"
