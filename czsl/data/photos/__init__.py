"""Image files: finding, opening, hashing and comparing them."""
