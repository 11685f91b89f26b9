"""A method joined to its towers, and its folder. Nothing here knows of stages, paths or DVC."""
