"""Named sets of experiments. The YAML files here are the built-in ones."""
