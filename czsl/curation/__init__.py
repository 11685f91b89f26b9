"""The steps around a model: auditing labels and comparing models."""
