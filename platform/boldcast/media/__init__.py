"""Probing and decoding by timestamp."""
