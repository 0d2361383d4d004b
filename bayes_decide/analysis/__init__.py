"""Questions put to a fitted model: its boundaries, novelty, and the value of information."""
