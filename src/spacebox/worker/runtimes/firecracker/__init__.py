"""Firecracker microVMs, each under the jailer."""
