"""The HTTP APIs. Each translates to control's use cases and does nothing else."""
