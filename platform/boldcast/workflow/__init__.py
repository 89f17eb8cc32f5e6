"""What the commands and the Python functions do, stage by stage."""
