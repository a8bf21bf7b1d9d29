"""`spacebox bench`: the same work through the public API and on the bare runtime, in one run."""
