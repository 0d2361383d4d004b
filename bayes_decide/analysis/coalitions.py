"""What a model would make of rows if it knew only some of their columns."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayes_decide.core.bayes import log, log_posterior, log_sum_exp, posterior
from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.rows import rows_by_code
from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector
from bayes_decide.data.training import Training
from bayes_decide.families.contract import Density
from bayes_decide.families.numerics.folds import sample_positions
from bayes_decide.families.queries import scoring, shape
from bayes_decide.fitted.model import FittedModel

BACKGROUND_ROWS = 48
_CANDIDATE_ROWS, _MATCHED_LEVELS = 2000, 12
_BLOCK_CELLS = 1 << 20


class Background(NamedTuple):
    """A few weighted rows that stand for the training rows."""

    x: Table
    weight: Vector
    log_shares: Vector
    """Of the states in the population that they stand for."""


@dataclass(frozen=True, eq=False)
class Game:
    """A coalition of the `players` is known. The other players are integrated out, or averaged over a background."""

    model: FittedModel
    players: Codes
    """Columns, in the order of their names, so that their order in the table plays no part."""
    absent: Mask
    """Columns that are integrated out of every coalition. Any that are neither these nor players are always known."""
    background: Background | None = None

    def idle(self, x: Table) -> Mask:
        """By (obs, player), the gaps that the model ignores. An adopted model may make something of any."""
        is_ignored = ~_telling(self.model) & ~self.model.given & shape.has_marginal(self.model.density)
        return np.asarray((np.isnan(x) & is_ignored)[:, self.players])

    def log_likelihood(self, x: Table, coalitions: Mask) -> Floats:
        """By (coalition, obs, state), up to a constant in each row."""
        unknown = np.zeros((len(coalitions), x.shape[1]), dtype=bool)
        unknown[:, self.players] = ~coalitions
        if self.background is not None:
            return self._averaged(x, unknown, self.background)
        unknown |= self.absent
        table = np.empty((len(coalitions), len(x), len(self.model.states)))
        # A blank in a telling column would be read as a gap, so each set of those needs a density of its own.
        patterns, pattern = np.unique(unknown & _telling(self.model), axis=0, return_inverse=True)
        for hidden, alike in zip(patterns, rows_by_code(pattern), strict=True):
            density = scoring.ignoring_gaps(self.model.density, hidden) if hidden.any() else self.model.density
            for block in row_blocks(len(alike), _BLOCK_CELLS // x.size):
                table[alike[block]] = self._scored(density, np.where(unknown[alike[block], None], np.nan, x))
        return table

    def _averaged(self, x: Table, unknown: Mask, background: Background) -> Floats:
        """The mean of P(state | x) over the background's values of the unknown columns, as a likelihood."""
        density = scoring.ignoring_gaps(self.model.density, self.absent)
        is_blank = np.tile(self.absent, (len(x), 1))
        is_blank[:, self.players] = self.idle(x)
        coalition, row = np.divmod(np.arange(len(unknown) * len(x)), len(x))
        table = np.empty((len(row), len(self.model.states)))
        for block in row_blocks(len(row), _BLOCK_CELLS // background.x.size):
            spliced = np.where(unknown[coalition[block], None], background.x, x[row[block], None])
            scored = self._scored(density, np.where(is_blank[row[block], None], np.nan, spliced))
            weighted = log_posterior(scored, background.log_shares) + np.log(background.weight)[:, None]
            table[block] = log_sum_exp(weighted, axis=1) - background.log_shares
        return table.reshape(len(unknown), len(x), -1)

    def _scored(self, density: Density, rows: Floats) -> Floats:
        table = scoring.evaluate(density, rows.reshape(-1, rows.shape[-1]), len(self.model.states))
        return table.reshape(*rows.shape[:-1], -1)


def games(model: FittedModel) -> list[Game]:
    """The games whose Shapley values, one after another, lead from the class prior to P(state | x).

    Given columns have no distribution to be integrated out with. They come first, and have a game of their own only
    if the class prior may depend on them.
    """
    order, given = by_name(model), model.given
    nothing, found = np.zeros_like(given), []
    if given.any() and shape.class_prior(model.density) is not None:
        found.append(Game(model, order[given[order]], ~given, _background(model)))
    integrates = model.cached("integrates any gap", lambda: _integrates_any_gap(model))
    return [*found, Game(model, order[~given[order]], nothing, None if integrates else _background(model))]


def by_name(model: FittedModel) -> Codes:
    """The features' positions in the order of their names."""
    return np.argsort([repr(name) for name in model.features])


def _telling(model: FittedModel) -> Mask:
    return np.array(model.rows.telling_gaps or [False] * len(model.features))


def _integrates_any_gap(model: FittedModel) -> bool:
    """An adopted model cannot, nor can a PyMC model in which one column is regressed on another."""
    if not shape.has_marginal(model.density):
        return False
    if not model.sampled:
        return True
    probe = model.probe_rows()
    fullest = probe[np.isnan(probe).sum(axis=1).argmin()]
    try:
        model.log_likelihood(np.where(np.diag(~model.given), np.nan, fullest))
    except ValueError:
        return False
    return True


def _background(model: FittedModel) -> Background:
    return model.cached("background", lambda: _chosen_background(model))


def _chosen_background(model: FittedModel) -> Background:
    """Rows of each state, more of a rare one than its share, whose means are near those of all its rows."""
    rows, inferred = model.examples, shape.class_prior(model.density)
    if inferred is not None and rows.unlabeled is not None and len(rows.unlabeled) > len(rows.x):
        alike = np.zeros(len(rows.unlabeled), dtype=np.intp)
        rows = Training(rows.unlabeled, alike, rows.states[:1], rows.features, rows.levels, rows.seed)
    if not len(rows.x):
        raise NotSupportedError(
            "This model cannot integrate out a column, so it is explained against training rows, and it holds none.",
            "Use the classifier that was fitted, or save it with its training rows.",
        )
    if shape.has_marginal(model.density) and (complete := ~np.isnan(rows.x).any(axis=1)).any():
        rows = rows.rows(complete)  # another row's gap might be one that this model cannot integrate out
    shares = rows.counts / rows.counts.sum()
    log_shares = log(model.examples.counts / model.examples.counts.sum()) if inferred is None else inferred.log
    quotas = np.ceil(BACKGROUND_ROWS * np.sqrt(shares) / np.sqrt(shares).sum()).astype(np.intp)
    chosen = []
    for state in np.flatnonzero(shares).tolist():
        of_state = rows.only(state)
        of_state = of_state.rows(sample_positions(of_state, _CANDIDATE_ROWS))
        traits = _traits(of_state, posterior(model.log_likelihood(of_state.x), log_shares))
        chosen.append(of_state.x[_herded(traits, of_state.row_weight, quotas[state])])
    counts = [len(part) for part in chosen]
    return Background(np.vstack(chosen), np.repeat(shares[shares > 0] / counts, counts), log_shares)


def _traits(rows: Training, probability: Table) -> Table:
    """What a background should match, on a scale of about one: centers, spreads, categories, gaps, probabilities."""
    traits = [2 * np.isnan(rows.x), 4 * probability]
    for values, levels in zip(rows.x.T, rows.levels, strict=True):
        if not len(measured := values[~np.isnan(values)]):
            continue
        if levels is None:
            score = np.nan_to_num((values - measured.mean()) / (measured.std() or 1))
            traits.append(np.column_stack([score, 1.5 * np.abs(score)]))
        else:
            commonest = np.argsort(-np.bincount(measured.astype(np.intp)), kind="stable")[:_MATCHED_LEVELS]
            traits.append(2 * (values[:, None] == commonest))
    return np.hstack(traits)


def _herded(traits: Table, weight: Vector, count: int) -> Codes:
    """Choose rows one by one, each to bring the mean of those chosen nearest to the mean of all."""
    deviations = traits - np.average(traits, axis=0, weights=weight)
    distance, chosen = np.where(weight > 0, (deviations**2).sum(axis=1), np.inf), []
    for _ in range(min(count, int(np.count_nonzero(weight)))):
        chosen.append(best := distance.argmin())
        distance += 2 * deviations @ deviations[best]
        distance[best] = np.inf
    return np.array(chosen)
