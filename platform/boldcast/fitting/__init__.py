"""One fit, from its samples to its scores."""
