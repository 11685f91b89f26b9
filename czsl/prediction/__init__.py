"""The use of a saved model on new images."""
