"""A method joined to its towers, and the one loop that trains it."""
