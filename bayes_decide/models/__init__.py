"""Models of p(x | state), and adopted ones of P(state | x)."""
