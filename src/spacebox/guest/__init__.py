"""The agent: the first process of every guest. Standard library only, and quick to import."""
