"""The stack's members. Each gives log likelihoods up to a constant in each row."""
