"""This package finds, opens, hashes and compares image files."""
