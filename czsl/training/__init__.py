"""`fit`, the one loop that trains every model."""
