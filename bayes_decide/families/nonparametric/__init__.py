"""Histograms, kernel densities and nearest neighbors."""
