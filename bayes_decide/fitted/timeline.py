"""What a backtest's fits made of the rows. Any policy can be replayed on it, with no more fitting."""

from dataclasses import dataclass

from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Codes, Label, Labels


@dataclass(frozen=True, eq=False)
class Refit:
    """A fit to the rows before one period. Its trials leave out the rows' columns, which are kept once for all."""

    period: int
    past_rows: Codes
    past: Trials
    """Those rows, by leave-one-out."""
    now: Trials
    """The period's own rows."""


@dataclass(frozen=True, eq=False)
class Timeline:
    period: Codes
    """Each row's, counted from the earliest."""
    labels: Labels
    """Of the periods."""
    refits: tuple[Refit, ...]
    column: Label | None = None
    """Where the times came from, if that has a name."""
