"""The job file and its expansion into a plan."""
