"""The members of the stack. Each gives log likelihoods up to a constant in each row, by (member, obs, state)."""

from abc import ABC, abstractmethod

from bayes_decide.core.types import Floats, Table
from bayes_decide.families.stack.ranking import Held


class Members(ABC):
    @property
    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def scores(self, z: Table, held: Held | None) -> Floats:
        """`held` says which training rows these are, if they are to be left out."""
