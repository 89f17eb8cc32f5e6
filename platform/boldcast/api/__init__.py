"""The public functions. Each command calls one of them."""
