"""Costs that come from the same posterior as the probabilities, and so must meet them draw by draw."""

from dataclasses import dataclass, field, fields

import numpy as np

from bayes_decide.core.bayes import log, posterior
from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.loss import Loss, cost_blocks, paired_draws
from bayes_decide.core.scores import DrawScores, Scores
from bayes_decide.core.types import Floats

_CELLS_A_BLOCK = 2_000_000


@dataclass(frozen=True, eq=False, kw_only=True)
class _PairedScores(Scores):
    draws: DrawScores
    known: dict[Loss, Floats] = field(default_factory=dict)

    def costs(self, loss: Loss) -> Floats:
        """Each cost's posterior mean given the row and the state, as a single scenario.

        Σ P(state | x) E[cost | x, state] is the expected loss, so every rule can use these as it does per-row costs.
        """
        if (by_draw := paired_draws(loss)) is None:
            return super().costs(loss)
        if len(by_draw) != self.draws.count:
            raise ValueError(
                f"The draws do not pair up: the costs have {len(by_draw):,}, and the model has {self.draws.count:,}. "
                "Take the costs from the model's own posterior, or if they are independent of it give them over "
                "'scenario'."
            )
        if loss not in self.known:
            block = cost_blocks(loss, self.states, self.index, self.data)
            size = _CELLS_A_BLOCK // (self.draws.count * len(self.states) * len(loss.actions))
            means = [self._given_state(block(rows), rows) for rows in row_blocks(len(self.index), size)]
            self.known[loss] = np.concatenate(means)[None]
        return self.known[loss]

    def _given_state(self, costs: Floats, rows: slice) -> Floats:
        log_joint = self.draws.log_likelihood(rows)
        if self.draws.class_priors is not None:
            log_joint = log_joint + log(self.draws.class_priors)[:, None]
        weight = posterior(np.moveaxis(log_joint, 0, -1))  # by (obs, state, draw)
        # Measured from one draw, a cost that is the same in all stays exact, and so do its ties.
        spread = np.moveaxis(costs - costs[0], 0, 2)
        means: Floats = costs[0] + (weight[:, :, None] @ spread)[:, :, 0]
        return means


def with_draws(scores: Scores, draws: DrawScores | None) -> Scores:
    """The same scores, which pair the costs of any loss that is by draw with these draws."""
    if draws is None:
        return scores
    return _PairedScores(**{part.name: getattr(scores, part.name) for part in fields(Scores)}, draws=draws)
