"""The built-in data sets, and where a data set lies."""
