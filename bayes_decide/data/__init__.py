"""Training rows: their columns and roles, and the statistics that stand for them."""
