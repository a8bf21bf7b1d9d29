"""The role that runs instances on one host, as root."""
