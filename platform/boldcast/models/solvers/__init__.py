"""Ridge regression with a penalty per output."""
