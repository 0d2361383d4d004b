"""These have moved to `data.checks`."""

from bayes_decide.data.checks import gap_counts, telling_columns

__all__ = ["gap_counts", "telling_columns"]
