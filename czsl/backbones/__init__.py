"""Frozen image and text towers, and what is tuned inside them."""
