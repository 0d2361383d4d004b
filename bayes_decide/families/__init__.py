"""Models of p(x | state)."""
