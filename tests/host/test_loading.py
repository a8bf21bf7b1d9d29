import subprocess
import sys

SCRIPT = """
import contextlib, gc, weakref
from spacebox.host import loading

class Knot:
    def __init__(self):
        self.itself = self

with contextlib.suppress(ImportError), loading.for_good():
    print(gc.isenabled())
    raise ImportError
knot = weakref.ref(Knot())
litter = [Knot() for _ in range(100_000)]
print(knot())
"""


def test_garbage_is_collected_again_afterwards_even_if_the_loading_failed():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).split() == ["False", "None"]
