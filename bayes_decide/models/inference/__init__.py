"""NUTS, the densities of PyMC models, and convergence checks."""
