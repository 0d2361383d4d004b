"""These have moved to `data.similarity`."""

from bayes_decide.data.similarity import Ranks

__all__ = ["Ranks"]
