"""Marks that let one notice through. Any other `bd.Notice` fails the test.

They are for notices beside a test's point. One that the test is about belongs in `pytest.warns`.
"""

import pytest


def allow(beginning):
    """A mark that ignores the notices that begin with this regular expression, which may hold no colon."""
    return pytest.mark.filterwarnings(f"ignore:{beginning}:bayes_decide.Notice")


# Small or untidy data.
allow_training_gaps = allow(r"(\d+ training row\(s\) have|Rows with) missing values")
allow_one_row_state = allow("State .* rests on one row")
allow_wide_data = allow(r"State .* has no more rows than the \d+ features")
allow_no_spread = allow("All the rows of .* have one value in column")
allow_regularized_mixture = allow("State .* has too few distinct rows for a maximum likelihood mixture")
allow_copies = allow(r"The [\d,]+ rows are not all separate cases. some are (exact )?copies")
allow_series = allow(r"The [\d,]+ rows are not all separate cases. .* run as (a|several) series")
allow_giveaway = allow("Column .* alone gives the state away")
allow_no_counts = allow("The weights .* taken as a survey's")
allow_unnamed_columns = allow("X has no column names")
allow_misfit = allow(".* assume that the model is right, and the training rows show that it is not")

# Estimates of risk that may be optimistic.
allow_scoring_training_rows = allow(r"\d+% of these rows are among the training rows")
allow_few_groups = allow(r"Each of only \d+ groups has shaped the hyperparameters")
allow_optimistic_belief = allow(r"State .* has few rows for \d+ features")

# Files.
allow_saved_rows = allow(r".* holds the \d+ training rows")

# The luck of sampling, which differs between machines, and between a cold and a warm compile cache.
allow_bad_fit = allow("The fit (of state .* )?is bad")
allow_high_pareto_k = allow("Leave-one-out is unreliable")
allow_monte_carlo_error = allow("The probabilities of row .* rest on few draws")
