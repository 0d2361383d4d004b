"""The mean of one target as a baseline plus effects, each a sparse additive function with boosted trees on top."""

from dataclasses import dataclass, replace

import numpy as np

from bayes_decide.core.design import redesigned
from bayes_decide.core.rows import rows_by_code, unit_sums
from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector
from bayes_decide.models.feedback.additive import Hierarchy
from bayes_decide.models.feedback.coding import Coded, Prepared
from bayes_decide.models.feedback.links import Link, LinkName
from bayes_decide.models.stack.trees import Boosted, Boosting, Objective, TreeOptions, boosted

DRAWS = 200
_MOST_SWEEPS, _SETTLED = 25, 0.3
_BASELINE_SCALE, _EFFECT_SCALE = 0.25, 0.17
_FEWEST_FOR_TREES = 200
_TREES_EVIDENCE = 1.0
"""In standard errors."""


@dataclass(frozen=True, eq=False)
class Functions:
    """Some functions of the columns, on a link's scale."""

    coefficients: Floats
    """By (fold left out, function, term). The last fit saw all the rows."""
    trees: Boosted | None
    drawn: Floats | None = None
    """Posterior draws of the last fit's coefficients."""

    def __call__(self, rows: Coded, without: int | None) -> Table:
        """By (obs, function)."""
        additive = rows.terms @ self.coefficients[-1 if without is None else without].T
        return np.asarray(additive + (0 if self.trees is None else self.trees.outputs(rows.codes, without)))

    def draws(self, rows: Coded) -> Floats:
        """By (draw, function, obs). The trees' spread is a jackknife's, over the folds."""
        assert self.drawn is not None
        table = np.tensordot(self.drawn, rows.terms, (2, 1))
        if self.trees is None:
            return np.asarray(table)
        each = np.array([self.trees.outputs(rows.codes, fold).T for fold in range(len(self.coefficients) - 1)])
        mixing = np.random.default_rng(0).standard_normal((len(table), len(each))) * np.sqrt(1 - 1 / len(each))
        return np.asarray(table + each.mean(axis=0) + np.tensordot(mixing, each - each.mean(axis=0), 1))


@dataclass(frozen=True, eq=False)
class Surface:
    """link(mean) = baseline(x) + Σ contrast × effect(x), where a contrast is 1 for its action, less that one's chance.

    A contrast averages zero at every x, so an error in the baseline is not taken for an effect (Robinson, 1988).
    """

    link: Link
    baseline: Functions
    effects: Functions | None

    def means(self, rows: Coded, contrasts: Floats | None, without: int | None) -> Table:
        """By (obs, action), from contrasts by (obs, action, effect)."""
        effects = (
            0
            if self.effects is None or contrasts is None
            else np.vecdot(contrasts, self.effects(rows, without)[:, None])
        )
        return self.link.unit * self.link.mean(self.baseline(rows, without) + effects)

    def draws(self, rows: Coded, contrasts: Floats) -> Floats:
        """By (draw, obs, action)."""
        total = self.baseline.draws(rows)
        for place, effect in enumerate([] if self.effects is None else self.effects.draws(rows).swapaxes(0, 1)):
            total = total + effect[:, None] * contrasts[..., place].T
        return (self.link.unit * self.link.mean(total)).mT


class SurfaceFit:
    """The work of fitting a surface. Tables are by (obs, fit), and the last fit leaves out no fold."""

    def __init__(
        self,
        prepared: Prepared,
        link: LinkName,
        target: Vector,
        contrasts: Table | None = None,
        is_used: Mask | None = None,
    ) -> None:
        folded, columns, fits = prepared.folded, prepared.columns, prepared.folded.folds + 1
        if is_used is not None and not is_used.all():
            folded = replace(folded, rows=redesigned(folded.rows, weights=1.0 * is_used))
        self.folded, self.link = folded, Link.of(link, target[folded.weight() > 0])
        self.target = target / self.link.unit
        self.is_seen = folded.weight()[:, None] * (folded.fold[:, None] != np.arange(fits))
        self.contrasts = np.zeros((len(target), 0)) if contrasts is None else contrasts
        wider = 2.0 if link == "logit" else 1.0
        self.baseline = Hierarchy(columns, 1, fits, wider * _BASELINE_SCALE)
        self.effects = Hierarchy(columns, self.contrasts.shape[1], fits, wider * _EFFECT_SCALE)
        self.total = np.zeros(self.is_seen.shape)
        self._settle()

    @property
    def left_out(self) -> Vector:
        """Each row's mean, by the fit without its fold."""
        return self.link.unit * self.link.mean(self.total[np.arange(len(self.total)), self.folded.fold])

    def finished(self, with_draws: bool = False) -> Surface:
        """The baseline's trees come before the effects are settled, as they take noise and confounding out of those."""
        trees, rng = self._trees(np.ones((len(self.target), 1)), 4, 0.15), np.random.default_rng(self.folded.rows.seed)

        def functions(of: Hierarchy, trees: Boosted | None) -> Functions:
            return Functions(of.coefficients(), trees, of.draws(DRAWS, rng).astype(np.float32) if with_draws else None)

        if not self.contrasts.size:
            return Surface(self.link, functions(self.baseline, trees), None)
        if trees is not None:
            self._settle(with_baseline=False)
        effects = functions(self.effects, self._trees(self.contrasts, 3, 0.05))
        return Surface(self.link, functions(self.baseline, trees), effects)

    def _settle(self, with_baseline: bool = True) -> None:
        parts = [(self.baseline, 0, np.ones(len(self.target)))] * with_baseline
        parts += [(self.effects, place, contrast) for place, contrast in enumerate(self.contrasts.T)]
        every = True
        for sweep in range(_MOST_SWEEPS):
            # The effects wait for a baseline, or they would take up chance patterns of the noise that it removes.
            waiting = with_baseline and sweep < 2
            largest = max(self._sweep(*part, every, sweep) for part in (parts[:1] if waiting else parts))
            if largest < _SETTLED and every and not waiting:
                break
            every = largest < _SETTLED or sweep < 3 or sweep == _MOST_SWEEPS - 2

    def _sweep(self, hierarchy: Hierarchy, function: int, contrast: Vector, every: bool, sweep: int) -> float:
        mean, weight = self.link.mean(self.total), self.is_seen * contrast[:, None]
        slope, curvature = weight * (self.target[:, None] - mean), weight**2 * self.link.slope(mean)
        is_linear, squares = self.link.name == "identity", None
        if every or not is_linear:
            squares = (curvature if self.link.name == "logit" else slope**2) * self._design_effect(slope[:, -1])
        change, largest = hierarchy.sweep(function, slope, curvature, squares, every, is_linear)
        self.total += change * contrast[:, None]
        return largest

    def _design_effect(self, slope: Vector) -> float:
        """How many rows are worth one, where those of a group err alike."""
        if (groups := self.folded.rows.groups) is None or not slope.any():
            return 1.0
        return max(float(slope @ unit_sums(groups, slope[:, None])[:, 0] / (slope @ slope)), 1)

    def _trees(self, contrasts: Table, depth: int, rate: float) -> Boosted | None:
        """Trees on what is left, if they predict left-out rows better by more than chance."""
        folded, rows = self.folded, len(self.target)
        weight, width = folded.weight(), len(folded.binning.sizes)
        if weight.sum() < _FEWEST_FOR_TREES or not width:
            return None
        own = self.total[np.arange(rows), folded.fold]
        curvature = self.link.slope(self.link.mean(own)) * weight / weight.mean()
        a_row, noise = (
            float(curvature @ (contrasts**2).mean(axis=1) / rows),
            weight @ (self.target - self.link.mean(own)) ** 2,
        )
        depth += int(np.log10(max(rows / 3000, 1)) * 1.5)
        least = 15 * a_row * contrasts.shape[1]
        shape = TreeOptions(depth, int(np.ceil(0.7 * width)), max(rows // 200, 10), 20 * a_row + 1e-9, least)
        # Progress is a gain of one in the log likelihood of all the rows.
        starts, tolerance = iter(self.total.T), float(noise / (curvature.mean() * weight.sum() ** 2 + 1e-300)) + 1e-9
        trees = boosted(
            Boosting("trees", folded, shape, rate, lambda: _Remainder(self, next(starts), contrasts, tolerance))
        )[0]
        added = np.zeros(rows)
        for fold, held in enumerate(rows_by_code(folded.fold)):
            added[held] = np.vecdot(trees.outputs(folded.binned.codes[held], fold), contrasts[held])
        gain = weight * (self.link.losses(self.target, own) - self.link.losses(self.target, own + added))
        gain = np.bincount(folded.rows.units, gain)
        if gain.sum() <= _TREES_EVIDENCE * gain.std() * np.sqrt(len(gain)):
            return None
        self.total += added[:, None]
        return trees


class _Remainder(Objective):
    def __init__(self, fit: SurfaceFit, start: Vector, contrasts: Table, tolerance: float) -> None:
        self.link, self.target, self.start, self.contrasts = fit.link, fit.target, start.copy(), contrasts
        self.outputs, self.tolerance = contrasts.shape[1], tolerance

    def _total(self, rows: Codes, total: Table) -> Vector:
        return np.asarray(self.start[rows] + np.vecdot(total, self.contrasts[rows]))

    def sums(self, rows: Codes, total: Table) -> Table:
        mean, contrasts = self.link.mean(self._total(rows, total))[:, None], self.contrasts[rows]
        sums = np.empty((len(rows), 2 * self.outputs))
        sums[:, ::2], sums[:, 1::2] = contrasts * (self.target[rows, None] - mean), contrasts**2 * self.link.slope(mean)
        return sums

    def losses(self, rows: Codes, total: Table) -> Vector:
        return self.link.losses(self.target[rows], self._total(rows, total))
