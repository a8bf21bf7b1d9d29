"""`spacebox bench`: the same work through the public API and on bare runsc, in one run."""
