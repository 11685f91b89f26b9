"""Training a model, choosing its decision rule on held-out images, and evaluating it."""
