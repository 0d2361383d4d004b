"""Decision rules, on arrays of log likelihoods."""
