"""What is computed from finished fits, with a file for each analysis."""
