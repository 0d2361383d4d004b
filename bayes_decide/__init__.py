"""Bayesian decision theory on PyMC: from labeled rows and a loss to decisions, risk, ROC and minimax."""

import lazy_loader

# The public names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.3.0"
