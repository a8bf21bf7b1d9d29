"""SPACE's API, under /v1."""
