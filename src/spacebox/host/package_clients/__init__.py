"""Asks the host's package clients, one module for each, what they use."""
