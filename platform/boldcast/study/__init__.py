"""The clock model, and the readers that build it."""
