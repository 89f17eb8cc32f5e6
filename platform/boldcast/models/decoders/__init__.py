"""Models that retrieve a stimulus segment from BOLD."""
