"""A module for each section of the page. Its `blocks(findings)` yields whatever the results allow."""
