"""This package says how far a model's answers can be trusted.

It holds calibrated probabilities, the thresholds for accepting an answer unchecked, and the
detection of unfamiliar (out-of-distribution) photos. All three are fitted on held-out photos.
"""
