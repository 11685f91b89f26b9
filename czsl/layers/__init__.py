"""Provides the building blocks from which methods are made."""
