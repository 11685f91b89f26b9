"""Params, presets and paths."""
