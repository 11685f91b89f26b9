"""A user's project as a folder and a repository: making it, upgrading it, and its history."""
