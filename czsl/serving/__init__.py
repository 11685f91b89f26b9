"""This package puts a saved model to work: it predicts, searches and writes bundles."""
