"""One file for each kind of feature."""
