"""The graph of primitives: feasibility and fuzzy spectral clusters."""
