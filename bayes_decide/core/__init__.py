"""Losses, labels, class priors and trials: the values that every other layer shares."""
