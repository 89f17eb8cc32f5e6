"""A reader for each layout of dataset. Each only builds the clock model."""
