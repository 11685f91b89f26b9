"""Stored files, and all migrations. Every package above sees only the current format."""
