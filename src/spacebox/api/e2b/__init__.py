"""E2B's control plane, envd and interpreter port, as translations to control's use cases."""
