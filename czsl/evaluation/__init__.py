"""Computes the field's metrics from a stream of scores."""
