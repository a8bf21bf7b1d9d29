"""Chooses the worker on which a sandbox starts."""
