"""The `spacebox` command."""
