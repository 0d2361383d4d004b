"""The members that are tables to look up: ridge logistic regressions on binned columns, and shrunk category rates."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.optimize import isotonic_regression, minimize

from bayes_decide.core.bayes import log_posterior
from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector
from bayes_decide.models.numerics import peak
from bayes_decide.models.stack.columns import Binning
from bayes_decide.models.stack.members import BinnedRows, FoldedRows, Members, as_scores, indicators

_MOST_TERMS, _MOST_CELLS, _MOST_ROWS, _MOST_STATES = 1500, 20_000_000, 30_000, 100
_PENALTIES = 4.0 ** np.arange(4, -4, -1)
_WAVES = np.arange(2, 7)
_COMMON = 0.1
_MANY_LEVELS = 20
_MOST_COUNTS = 5_000_000
_STRENGTHS = (2.0 ** np.arange(-2, 11)).tolist()


@dataclass(frozen=True, eq=False)
class Additive(Members):
    """A ridge logistic regression. Each column's effect is a function of its bin, so the fit is a table to look up."""

    label: str
    starts: Codes
    """Where each column's codes begin in `effects`."""
    effects: Floats
    """By (fold left out, code, output)."""

    is_flexible = False

    @property
    def names(self) -> tuple[str, ...]:
        return (self.label,)

    @cached_property
    def _mean_effects(self) -> Table:
        return np.asarray(self.effects.mean(axis=0, dtype=np.float64))

    def scores(self, binned: BinnedRows, without: int | None) -> Floats:
        effects = self._mean_effects if without is None else self.effects[without].astype(np.float64)
        places = binned.codes + self.starts
        return as_scores(np.column_stack([output[places].sum(axis=1) for output in effects.T]))


def fit_linear(folded: FoldedRows) -> Iterator[Members]:
    yield from _fit("logistic regression", folded, curved=False)


def fit_additive(folded: FoldedRows) -> Iterator[Members]:
    if (folded.binning.sizes[~folded.binning.is_category] > 3).any():
        yield from _fit("additive logistic regression", folded, curved=True)


def _fit(label: str, folded: FoldedRows, curved: bool) -> Iterator[Members]:
    if folded.states > _MOST_STATES or (design := Design.of(folded, curved)) is None:
        return
    chosen, center = design.rows, design.terms.mean(axis=0)
    seen, log_shares = folded.fold[chosen] != np.arange(folded.folds)[:, None], folded.log_shares(chosen)
    offset, slopes = _ridge_path(
        (design.terms - center).astype(np.float32), folded.rows.state[chosen], folded.weight(chosen), seen, log_shares
    )
    member = design.member(label, offset - center @ slopes, slopes)
    for column in np.flatnonzero(folded.direction):
        size, is_rising = folded.binning.sizes[column], folded.direction[column] > 0
        shares = folded.binning.shares[column, 1:size] + 1e-9
        for effects in member.effects[:, member.starts[column] :, 0]:
            effects[1:size] = isotonic_regression(effects[1:size], weights=shares, increasing=is_rising).x
    yield member


@dataclass(frozen=True, eq=False)
class Design:
    """The terms of an additive model, for some of the rows."""

    bases: list[Table]
    """For each column, by (code, term)."""
    rows: Codes
    terms: Table

    @classmethod
    def of(cls, folded: FoldedRows, curved: bool) -> "Design | None":
        """None if there are too many terms."""
        has_gaps = (folded.by_column == 0).any(axis=1)
        bases = [column_basis(folded.binning, column, bool(gaps), curved) for column, gaps in enumerate(has_gaps)]
        if (terms := sum(basis.shape[1] for basis in bases)) > _MOST_TERMS:
            return None
        rows = folded.sample(min(_MOST_ROWS, _MOST_CELLS // max(terms, folded.folds * folded.states * 10)))
        return cls(
            bases, rows, np.hstack([basis[codes[rows]] for basis, codes in zip(bases, folded.by_column, strict=True)])
        )

    def member(self, label: str, offset: Table, slopes: Floats) -> Additive:
        """From offsets by (fold, output), and slopes by (fold, term, output)."""
        sizes, widths = np.array([basis.shape for basis in self.bases]).T
        by_column = np.split(slopes, widths.cumsum()[:-1], axis=1)
        effects = np.concatenate([basis @ part for basis, part in zip(self.bases, by_column, strict=True)], axis=1)
        effects[:, : sizes[0]] += offset[:, None]
        return Additive(label, sizes.cumsum() - sizes, effects.astype(np.float32))


def column_basis(binning: Binning, column: int, has_gaps: bool, curved: bool) -> Table:
    """A column's terms by (code, term), each scaled by how large its coefficient is expected to be."""
    size = binning.sizes[column]
    shares, each_code = binning.shares[column, :size], np.eye(size)
    if binning.is_category[column]:
        terms = each_code[:, 1:] * (1.4 if size <= 8 else 1.0)
    else:
        values = np.nan_to_num(binning.centers[column, :size] - binning.centers[column, 1])
        terms = np.column_stack([_standard(binning.normal_scores[column, :size], shares), _standard(values, shares)])
        terms = 0.7 * terms.clip(-4, 4) if size > 3 else terms[:, :1].clip(-4, 4)
        if curved and size > 3:
            waves = _WAVES[: size - 3]
            curves = 2 * np.cos(np.pi * np.outer(binning.quantiles[column, :size], waves)) / waves**1.25
            terms = np.hstack([terms, curves, each_code[:, (shares > _COMMON) & (size > 12)]])
    terms = terms - shares @ terms
    terms[0] = 0
    return np.hstack([terms, 2 * each_code[:, :1]]) if has_gaps else terms


def _standard(values: Vector, shares: Vector) -> Vector:
    centered: Vector = values - shares @ values
    return centered / (float(np.sqrt(shares @ centered**2)) or 1.0)


def _ridge_path(design: Table, state: Codes, weight: Vector, seen: Mask, log_shares: Vector) -> tuple[Table, Floats]:
    """Offsets by (fold, output) and slopes by (fold, term, output), at the penalty that best predicts unseen rows.

    All folds are one problem, solved in coordinates where its curvature is nearly the same in every direction.
    Single precision is several times as fast, and its error is far below that of the estimates.
    """
    squares, axes = linalg.eigh((design.T @ design).astype(np.float64), driver="evd")
    is_spanned = squares > 1e-6 * squares.max(initial=1)
    squares, axes = np.append(len(design), squares[is_spanned]), axes[:, is_spanned]
    rotated = np.vstack([np.ones(len(design), np.float32), axes.T.astype(np.float32) @ design.T])
    target, weight = indicators(state, len(log_shares)).T.astype(np.float32, order="C"), weight.astype(np.float32)
    start = (np.diff(log_shares) if len(log_shares) == 2 else log_shares)[:, None].astype(np.float32)
    shape, counted = (len(seen), len(target), len(squares)), seen * weight

    def assess(slopes: Floats) -> tuple[Table, Floats]:
        """Each row's loss by (fold, obs), and its probabilities by (fold, output, obs)."""
        odds = (slopes.reshape(-1, shape[2]).astype(np.float32) @ rotated).reshape(*shape[:2], -1) + start
        top = odds.max(axis=1, keepdims=True, initial=0 if len(target) == 1 else -np.inf)
        losses = top[:, 0] - np.einsum("fon,on->fn", odds, target)
        probability = np.exp(np.maximum(odds - top, -60, out=odds), out=odds)
        total = probability.sum(axis=1, keepdims=True) + (np.exp(-top.clip(max=60)) if len(target) == 1 else 0)
        return losses + np.log(total[:, 0]), np.divide(probability, total, out=probability)

    def objective(scaled: Vector, ridge: Vector, unit: Vector) -> tuple[float, Vector]:
        slopes = scaled.reshape(shape) * unit
        losses, residual = assess(slopes)
        residual -= target
        residual *= counted[:, None]
        gradient = (rotated @ residual.reshape(-1, len(design)).T).T.reshape(shape) + ridge * slopes
        cost = (losses * counted).sum(dtype=np.float64) + (ridge * slopes**2).sum() / 2
        return float(cost), (gradient * unit).ravel()

    slopes, least = np.zeros(shape), np.inf
    probability = assess(slopes)[1]
    for penalty in _PENALTIES:
        ridge = np.append(0.1, np.full(shape[2] - 1, penalty))
        unit = (squares * np.mean(weight * probability * (1 - probability)) + ridge) ** -0.5
        options = {"maxiter": 40, "gtol": 0.15}
        found = minimize(objective, (slopes / unit).ravel(), (ridge, unit), "L-BFGS-B", jac=True, options=options)
        losses, probability = assess(found.x.reshape(shape) * unit)
        if (unseen_loss := (weight * losses)[~seen].sum()) > least:
            break
        slopes, least = found.x.reshape(shape) * unit, unseen_loss
    return slopes[..., 0], axes @ slopes[..., 1:].swapaxes(1, 2)


@dataclass(frozen=True, eq=False)
class Levels(Members):
    """For one column of many categories: each category's mix of states, shrunk towards that of all the rows."""

    label: str
    column: int
    counts: Floats
    """By (fold, level, state). The last level, which stands for a gap, is empty."""
    strength: float
    """The prior's worth in rows."""

    @property
    def names(self) -> tuple[str, ...]:
        return (self.label,)

    def scores(self, binned: BinnedRows, without: int | None) -> Floats:
        counts: Table = self.counts.sum(axis=0) - (0 if without is None else self.counts[without])
        shares = (counts.sum(axis=0) + 0.5) / (counts.sum() + 0.5 * counts.shape[1])
        level = np.fmin(binned.x[:, self.column], len(counts) - 1).astype(np.intp)
        return np.asarray(np.log(counts[level] / shares + self.strength))[None]


def fit_levels(folded: FoldedRows) -> Iterator[Members]:
    for column in folded.rows.categorical:
        seen = ~np.isnan(values := folded.rows.x[:, column])
        shape = folded.folds, int(values[seen].max()) + 2, folded.states
        if shape[1] > _MANY_LEVELS and np.prod(shape) <= _MOST_COUNTS:
            counts = np.zeros(shape)
            np.add.at(
                counts, (folded.fold[seen], values[seen].astype(np.intp), folded.rows.state[seen]), folded.weight(seen)
            )
            label = f"categories of {folded.rows.features[column]!r}"
            yield Levels(label, int(column), counts, _strength(counts, np.exp(folded.log_shares())))


def _strength(counts: Floats, shares: Floats) -> float:
    """The prior's strength under which each fold is best predicted by the others."""
    others = counts.sum(axis=0) - counts
    return peak(_STRENGTHS, lambda strength: float((counts * log_posterior(np.log(others + strength * shares))).sum()))
