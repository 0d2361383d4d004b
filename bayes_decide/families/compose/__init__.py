"""Densities that are made of others: blocks of columns side by side, and transformed columns."""
