"""Lets a remote control reach this host's worker. It has no privileges."""
