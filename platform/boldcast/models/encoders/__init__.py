"""Models that predict BOLD from features."""
