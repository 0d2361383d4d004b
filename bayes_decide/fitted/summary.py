"""What a model keeps of its training rows once it holds none of them."""

from dataclasses import dataclass

import numpy as np

from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Codes, Label, Table, Vector
from bayes_decide.data.similarity import row_hashes
from bayes_decide.data.training import Training
from bayes_decide.families.queries.unlabeled import Augmented

_SPARE_BITS = 10


@dataclass(frozen=True, eq=False)
class Summary:
    synthetic: Training
    """Made-up rows, for work that needs only the columns' distributions."""
    surplus: float
    """How many times more rows those seem to be worth than the real ones were."""
    clustering: Vector
    """For each column, how many times the groups multiplied the variance of its mean."""
    checks: Codes
    """A few bits of each row's hash, by which to know it again. They are too few to give its values."""
    column_notes: dict[Label, str]
    trials: Trials | None
    """By leave-one-out, with no columns but the loss's, and those moved by a few percent."""
    misfit: str | None
    """How the rows refuted the model, if they did."""
    augmented: Augmented | None


def row_checks(x: Table, state: Codes, training_rows: int) -> Codes:
    """A row that is none of the training rows has the check of one about once in a thousand times."""
    unused = np.uint64(64 - _SPARE_BITS - training_rows.bit_length())
    return (row_hashes(np.column_stack([x, state])) >> unused).astype(np.intp)
