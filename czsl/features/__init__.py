"""This package extracts, stores and aligns the frozen features of photos and prompts."""
