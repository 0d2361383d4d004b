"""The fitted model as one value, and all that an estimator asks of it."""
