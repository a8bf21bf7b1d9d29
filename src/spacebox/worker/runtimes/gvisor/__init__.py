"""gVisor, driven through runsc."""
