"""From a user's table to training rows: the columns and their roles, weights, and the rows that belong together."""
