"""Losses, beliefs, trials, labels and notices: the values that every other layer shares."""
