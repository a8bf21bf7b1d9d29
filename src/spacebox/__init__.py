"""Self-hosted, disposable Linux machines for AI agents."""

__version__ = "0.1.0"
