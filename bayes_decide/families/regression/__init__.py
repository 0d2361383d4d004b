"""Models of a continuous state given the features."""
