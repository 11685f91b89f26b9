"""A saved model at work: predict, search and bundle."""
