"""The default model of an amount: a scale, a pooled location on it, and the shape of the errors."""
