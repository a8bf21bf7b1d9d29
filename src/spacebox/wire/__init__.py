"""Messages and framing between the roles, and between host and agent."""
