"""One fit, its scores and its bundle."""
