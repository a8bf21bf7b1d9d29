"""Self-hosted, disposable Linux machines for AI agents."""

__version__ = "0.1.0"

# The SDK is loaded on first use: set-up imports this package before any library is installed.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from spacebox.client.sdk import *  # noqa: F403
else:

    def __getattr__(name):
        import importlib

        if name[:1].isupper() or name == "__all__":
            sdk = importlib.import_module("spacebox.client.sdk")
            if name in (*sdk.__all__, "__all__"):
                return getattr(sdk, name)
        raise AttributeError(f"module 'spacebox' has no attribute {name!r}")
