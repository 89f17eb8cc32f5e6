"""A reader for each format of timed words."""
