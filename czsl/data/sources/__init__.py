"""This package downloads or generates the built-in data sets, and records where they lie."""
