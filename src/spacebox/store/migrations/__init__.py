"""Alembic's folder. Migrations only go forward."""
