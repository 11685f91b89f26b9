"""This package reads a folder's labels from tables, folder names or the benchmarks' layout."""
