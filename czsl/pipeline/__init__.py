"""What the stages share: the way from params.yaml and data/ to settings and datasets."""
