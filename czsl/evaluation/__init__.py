"""The field's metrics, computed from a stream of scores."""
