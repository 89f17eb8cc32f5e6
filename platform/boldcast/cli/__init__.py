"""The boldcast command."""
