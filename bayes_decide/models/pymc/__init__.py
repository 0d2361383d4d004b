"""Model functions that are sampled by NUTS: the user's own, and the Student-t."""
