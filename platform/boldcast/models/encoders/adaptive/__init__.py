"""The recommended encoder, `kind: encoder`."""
