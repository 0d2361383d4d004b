"""Conjugate densities of one discrete column."""
