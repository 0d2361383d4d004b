"""How the past actions followed from the columns: their chances, their support, and the weights that undo them."""

import warnings
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import isotonic_regression

from bayes_decide.core.feedback import Log
from bayes_decide.core.notices import notify
from bayes_decide.core.types import Codes, Mask, Table, Vector
from bayes_decide.models.feedback.coding import Coded, Prepared
from bayes_decide.models.feedback.surface import Surface, SurfaceFit

_FEWEST_ROWS = 5
"""An action that fewer rows got is supported only where it was the likeliest."""
_RARE, _RARE_IF_GIVEN = 0.04, 0.004
"""Rows as good as never got an action if they got it this often, as a share of how often all the rows did."""
_FEWEST_EXPECTED = 9
"""Without this many rows that would have got it at the usual rate, its absence could be chance."""
_FEW_EXCEPTIONS, _THIN_OVERLAP, _ROWS_A_TERM, _MOST_SEPARATED = 0.3, 0.04, 8, 20_000
_ROWS_A_POOL, _FEWEST_DRAWN = 50, 50
_SURE = 0.98
"""Beside rows with given propensities, one whose estimate is above this is taken to have had no lot."""
_BEYOND_CHANCE, _MATERIAL = 4.5, 0.15


@dataclass(frozen=True, eq=False)
class PastActions:
    """A model of P(action | x)."""

    surfaces: tuple[Surface | None, ...]
    """For each action against the rest. None for one that was never taken, and for the commonest."""
    commonest: int
    cutoffs: Vector
    """The highest chance at which each action is unsupported."""

    @classmethod
    def fit(cls, prepared: Prepared, log: Log, is_used: Mask | None = None) -> tuple[Self, Table]:
        """It gives the rows' left-out chances too, in their given order."""
        action, used = log.action[prepared.position], None if is_used is None else is_used[prepared.position]
        counts = np.bincount(action, used, len(log.actions))
        commonest = int(action[np.argmax(counts[action])])
        surfaces, left_out = list[Surface | None]([None] * len(counts)), np.zeros((len(action), len(counts)))
        for code in np.flatnonzero(counts):
            if code != commonest or np.count_nonzero(counts) > 2:
                fit = SurfaceFit(prepared, "logit", 1.0 * (action == code), is_used=used)
                surfaces[code], left_out[prepared.position, code] = fit.finished(), fit.left_out
        model = cls(tuple(surfaces), commonest, np.zeros(0))
        left_out = model._normalized(left_out)
        rare = _RARE_IF_GIVEN if log.is_randomized else _RARE
        cutoffs = np.array([_cutoff(chance, log.action == code, rare) for code, chance in enumerate(left_out.T)])
        if not log.is_seen.all() and model._follows_a_rule(log, left_out):
            # As in lending, where a middling chance is the model's doubt about the side of the rule that a row is on.
            cutoffs = np.where(cutoffs < 0, cutoffs, cutoffs.clip(0.5))
        return replace(model, cutoffs=cutoffs), left_out

    def _follows_a_rule(self, log: Log, chances: Table) -> bool:
        exceptions = np.mean(chances.argmax(axis=1) != log.action)
        is_drawn = (log.propensity < 1).sum() >= min(_FEWEST_DRAWN, len(chances) / 2)
        return not is_drawn and bool(exceptions <= _FEW_EXCEPTIONS * np.mean(log.action != self.commonest))

    def chances(self, rows: Coded, without: int | None) -> Table:
        """By (obs, action)."""
        nothing = np.zeros((len(rows.codes), 1))
        return self._normalized(
            np.hstack([each.means(rows, None, without) if each else nothing for each in self.surfaces])
        )

    def _normalized(self, table: Table) -> Table:
        if self.surfaces[self.commonest] is None:
            table[:, self.commonest] = 1 - table.sum(axis=1)
        return np.asarray(table / table.sum(axis=1, keepdims=True))

    def supported(self, chances: Table) -> Mask:
        return np.asarray((chances > self.cutoffs) | (chances == chances.max(axis=1, keepdims=True)))

    def weighed(self, log: Log, chances: Table, own: Table) -> Log:
        """The log with its chances and weights, from left-out `chances` and each row's `own`.

        Rows of like chances are pooled, and in each pool those that got an action stand for all, so the weights balance
        even if the model is ill calibrated. A row that had no lot says only how high the costs of its time were: it
        takes the differences between actions from like rows that had one.
        """
        supported, (weight, shared) = self.supported(chances), np.zeros((2, len(chances)))
        propensity = own[np.arange(len(own)), log.action]
        is_sure = np.where(np.isnan(log.propensity), propensity > _SURE, propensity == 1) & (own is not chances)
        is_alone = is_sure & (supported.sum(axis=1) == 1)
        weight[is_alone], shared[is_sure & ~is_alone] = 1, 1
        for code in np.unique(log.action):
            got, kept = log.action == code, supported[:, code] & ~is_alone
            if not (drawn := (got & ~is_sure)[kept]).any():
                supported[kept & ~got, code] = False
                continue
            pool, inverse = _pools(chances[kept, code], drawn), drawn / propensity[kept].clip(1e-9)
            _check_balance(log.take(kept & ~is_sure), code, inverse[~is_sure[kept]])
            share = inverse / np.bincount(pool, inverse)[pool]
            weight[kept] += share * np.bincount(pool)[pool]
            shared[kept] -= share * np.bincount(pool, (got & is_sure)[kept])[pool]
        return replace(log, chances=chances * supported, weight=weight, shared_weight=shared)

    def has_overlap(self, prepared: Prepared, log: Log, chances: Table) -> bool:
        """Whether like rows ever got different actions. Those on each side of a sharp boundary do not count."""
        if not self._follows_a_rule(log, chances):
            return True
        is_contested = self.supported(chances).sum(axis=1) > 1
        return bool(is_contested.mean() > _THIN_OVERLAP) and not _is_separable(prepared, log.action[prepared.position])


def own_chances(prepared: Prepared, log: Log, chances: Table) -> Table:
    """The chances that each row itself had, which may have changed over time. Without propensities, the model's."""
    if (log.propensity < 1).sum() < min(_FEWEST_DRAWN, len(chances) / 2):
        return chances
    is_taken, is_given = log.action[:, None] == np.arange(len(log.actions)), ~np.isnan(log.propensity)
    others = np.where(is_taken, 0, chances + 1e-12)
    own = np.where(
        is_taken, log.propensity[:, None], (1 - log.propensity[:, None]) * others / others.sum(axis=1, keepdims=True)
    )
    return own if is_given.all() else np.where(is_given[:, None], own, PastActions.fit(prepared, log, ~is_given)[1])


def _ties(chance: Vector) -> Codes:
    return np.unique(chance.round(12), return_inverse=True)[1]


def _pools(chance: Vector, got: Mask) -> Codes:
    """Runs of rising chances, in each of which a good many rows got the action."""
    counts = np.bincount(tie := _ties(chance), got)
    pool = (counts.cumsum() - counts) // _ROWS_A_POOL
    last = min(int(pool[counts > 0][-1]), max(int(got.sum()) // _ROWS_A_POOL - 1, 0))
    return np.unique(pool.clip(max=last), return_inverse=True)[1][tie]


def _cutoff(chance: Vector, got: Mask, rare: float) -> float:
    if got.sum() < _FEWEST_ROWS:
        return np.inf
    sizes = np.bincount(tie := _ties(chance))
    is_rare = isotonic_regression(np.bincount(tie, got) / sizes, weights=sizes).x[tie] < rare * got.mean()
    if is_rare.sum() * got.mean() < _FEWEST_EXPECTED:
        return -1.0
    return float(chance[is_rare].max() + chance[~is_rare].min()) / 2


def _is_separable(prepared: Prepared, action: Codes) -> bool:
    """Whether straight boundaries part the actions. Bins would blur those."""
    from sklearn.linear_model import LogisticRegression

    folded, action = prepared.folded, action[:_MOST_SEPARATED]
    z = folded.binned[:_MOST_SEPARATED].seen_in(folded.views[0])
    if len(z) < _ROWS_A_TERM * z.shape[1]:
        return False
    with warnings.catch_warnings(action="ignore"):  # it cannot converge if they do
        return bool(LogisticRegression(C=1e6, max_iter=500, tol=1e-8).fit(z, action).score(z, action) > 0.999)


def _check_balance(log: Log, code: int, inverse: Vector) -> None:
    """The rows that got an action, each counted 1/propensity times, should come to as many as all the rows."""
    if np.isnan(log.propensity).any() or len(inverse) < 2:
        return
    excess = inverse.mean() - 1
    # A shortfall may be for want of a few rows of the rarest kind, which the variance then does not show either.
    rarest = np.minimum(log.propensity, 1 - log.propensity).min() + 1e-12
    if abs(excess) < max(_MATERIAL, _BEYOND_CHANCE * np.sqrt(max(inverse.var(), 1, -excess / rarest) / len(inverse))):
        return
    problem = (
        f"The propensities do not fit the actions: by them, the {np.count_nonzero(inverse):,} rows that got "
        f"{log.actions[code]!r} stand for {inverse.sum():,.0f} of {len(inverse):,}."
    )
    remedy = "Each must be the chance of the action that its own row got: 1 - p, for a row that was not treated."
    if excess > 0:
        raise ValueError(f"{problem} {remedy} Correct them; or give none, to have them estimated.")
    notify(f"{problem} They are rescaled to fit. {remedy}")
