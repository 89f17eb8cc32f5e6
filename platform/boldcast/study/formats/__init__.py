"""A reader for each layout of dataset. `format.Format` says how to add one."""
