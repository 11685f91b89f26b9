"""This package loads pretrained backbones, each a frozen image tower and a frozen text tower."""
