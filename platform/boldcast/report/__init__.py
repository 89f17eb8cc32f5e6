"""The result files and the HTML page."""
