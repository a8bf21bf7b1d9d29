"""The processes that run as root or are started by it: the supervisor, its roles, and one-off tasks."""
