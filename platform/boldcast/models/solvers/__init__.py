"""Ridge regression with a penalty per target."""
