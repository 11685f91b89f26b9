"""A method joined to its towers, the data that it reads, and its saved form.

Nothing here knows of stages, a project's paths or DVC.
"""
