"""Runs the scenario that the arguments name, as MODULE.FUNCTION, on whichever SDK is on the path."""

import importlib
import sys

module, _, function = sys.argv[1].partition(".")
getattr(importlib.import_module(module), function)(*sys.argv[2:])
