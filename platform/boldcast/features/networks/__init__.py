"""Loading and running pretrained networks."""
