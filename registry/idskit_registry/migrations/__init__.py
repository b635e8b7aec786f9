"""Alembic migrations. A released migration's behavior never changes."""
