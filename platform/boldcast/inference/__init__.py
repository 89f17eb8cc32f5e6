"""A fitted model as a bundle, and its use on new input."""
