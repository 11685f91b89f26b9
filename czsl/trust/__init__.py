"""Probabilities, thresholds and familiarity, and their fitting on held-out photos."""
