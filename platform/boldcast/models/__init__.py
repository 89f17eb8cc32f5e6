"""Encoders, decoders and the code that fits them."""
