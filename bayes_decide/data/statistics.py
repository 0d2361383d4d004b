"""These have moved to `data.moments`."""

from bayes_decide.data.moments import Statistics

__all__ = ["Statistics"]
