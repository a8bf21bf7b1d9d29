"""Talks to a server over HTTP. It imports no server code."""
