"""A module for each group of commands. Its `add(app)` puts them on the command line."""
