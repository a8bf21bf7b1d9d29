"""Logins under /auth/v1, and administration under /admin/api/v1."""
