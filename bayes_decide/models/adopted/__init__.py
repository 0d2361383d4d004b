"""Models of P(state | x) that the user already has: scikit-learn's, PyMC's and Bambi's."""
