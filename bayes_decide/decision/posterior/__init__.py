"""Decisions about one uncertain quantity, not about rows: from the draws of a whole posterior."""
