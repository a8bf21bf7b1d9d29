"""Run with E2B's SDK on its path. For each line of its input, it times a create and a first command."""

import importlib
import sys
import time

if __name__ == "__main__":
    sandboxes = importlib.import_module("e2b").Sandbox
    for line in sys.stdin:
        began = time.perf_counter()
        sandbox = sandboxes.create(line.strip())
        output = sandbox.commands.run("echo hello").stdout
        took = 1000 * (time.perf_counter() - began)
        sandbox.kill()
        if output != "hello\n":
            sys.exit(f"the command wrote {output!r}")
        print(took, flush=True)
