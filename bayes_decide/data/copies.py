"""These have moved to `data.similarity`."""

from bayes_decide.data.similarity import copy_groups, only_copies, row_hashes

__all__ = ["copy_groups", "only_copies", "row_hashes"]
