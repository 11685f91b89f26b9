"""The steps around a trained model: comparing models, auditing labels, and shipping."""
