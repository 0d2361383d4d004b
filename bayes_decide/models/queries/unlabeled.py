"""Posterior draws that carry the doubt about unlabeled rows' states, by data augmentation (Tanner and Wong, 1987).

A density that EM fitted takes its fractional labels as known, so its own draws are far too narrow. Here each sweep
draws the missing states given the parameters and the mix of states, and then those given the states.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from bayes_decide.core.bayes import log, log_sum_exp
from bayes_decide.core.types import Codes, Floats, Table, Vector
from bayes_decide.models.abilities import HasGibbsStep, Parameters, find
from bayes_decide.models.contract import Density, Family, leaves, with_leaves
from bayes_decide.models.draws import CHAINS
from bayes_decide.models.inference.convergence import Convergence
from bayes_decide.models.numerics import sample_positions
from bayes_decide.models.queries.scoring import draw_count
from bayes_decide.tables.training import Training

_RUNS = 32
"""Chains that advance together. So few that, if they do not mix, they count as too few effective draws."""
_FROM_EM = 4
_WARM_UP = 40
_FEWEST_KEPT = 32
_WANTED_DRAWS = 600
_PROBES = 8
_WORK = 4e8
"""A few seconds, in the units of `_row_work`. A count, unlike a clock, gives one result for one seed."""
_BLOCK_WORK = 40_000
"""What a sweep costs for each block of columns, however few the rows."""
_FEWEST_ROWS = 2000
_LABELED_ROWS = 1000


@dataclass(frozen=True, eq=False)
class Augmented:
    """The Gibbs sampler's result. Its short runs are laid end to end, as four chains."""

    by_em: Density
    parameters: list[Parameters]
    """The draws, for each of its leaves."""
    shares: Table
    """The training rows' mix of states by (draw, state). Each draw belongs with that of the parameters."""
    convergence: list[Convergence]
    """For each state, of its log odds overall and at a few rows."""
    rows_used: int
    """How many of the unlabeled rows were used. Leaving some out gives a posterior that is sound, but wider."""

    @cached_property
    def density(self) -> Density:
        """It predicts as EM's does, but has the sampler's draws."""
        pairs = zip(cast(list[HasGibbsStep], leaves(self.by_em)), self.parameters, strict=True)
        return with_leaves(self.by_em, cast(list[Density], [leaf.with_parameters(drawn) for leaf, drawn in pairs]))


def augmented(family: Family, density: Density, rows: Training) -> Augmented:
    """Sample until the draws are worth enough independent ones, or the work allowed is spent."""
    assert rows.unlabeled is not None
    rng, count = np.random.default_rng([rows.seed, 2]), draw_count(density)
    kept, row_work = max(math.ceil(count / _RUNS), _FEWEST_KEPT), _row_work(density, rows)
    used = min(len(rows.unlabeled), max(int(_WORK / row_work / (_WARM_UP + 3 * kept)), _FEWEST_ROWS))
    sampler = _Sampler(family, density, replace(rows, unlabeled=rng.permutation(rows.unlabeled)[:used]), rng)
    sampler.warm_up()
    incomplete = np.isnan(rows.x).any(axis=1).sum()
    sweeps_left = _WORK / (row_work * (used + incomplete) + _BLOCK_WORK * len(sampler.parts)) - _WARM_UP
    thin = 1
    while True:  # each attempt is more warm-up for the next
        parameters, shares, watched = sampler.run(count, kept, thin)
        sweeps_left -= kept * thin
        # The runs are independent, so the spread of their means measures the Monte Carlo error.
        error = watched.mean(axis=1).var(axis=0, ddof=1) / _RUNS
        shortfall = _WANTED_DRAWS * np.max(error / np.maximum(watched.var(axis=(0, 1)), np.finfo(float).tiny))
        longer = min(math.ceil(2 * thin * shortfall), int(sweeps_left / kept))
        if shortfall <= 1 or longer <= thin:
            break
        # A short run understates how slow the chains are, so rather than stop just short, spend all that is left.
        thin = longer if 3 * longer * kept < sweeps_left else int(sweeps_left / kept)
    by_state = np.moveaxis(watched.reshape(CHAINS, -1, *watched.shape[2:]), -1, 0)
    convergence = [Convergence.of([odds], 0) for odds in by_state]
    return Augmented(density, parameters, shares, convergence, used)


def _row_work(density: Density, rows: Training) -> float:
    """Roughly what one row costs in one sweep."""
    assert rows.unlabeled is not None
    parts = find(density, HasGibbsStep, rows.unlabeled)
    of_parts = sum(part.density.gibbs_work(float(np.isnan(part.data).any(axis=1).mean())) for part in parts)
    return _RUNS * len(rows.states) * (3 + of_parts)


class _Sampler:
    """The present parameters and mix of states of every run."""

    def __init__(self, family: Family, density: Density, rows: Training, rng: np.random.Generator) -> None:
        assert rows.unlabeled is not None
        self.rows, self.rng, self.size = rows, rng, len(rows.unlabeled)
        self.parts = find(density, HasGibbsStep, rows)
        self.steps = [part.density.gibbs_step(part.data, family.tunes_prior(part.data.features)) for part in self.parts]
        self.parameters = [part.density.initial_parameters(_RUNS) for part in self.parts]
        self.shares = np.tile((1 + rows.counts) / (1 + rows.counts).sum(), (_RUNS, 1))

    def warm_up(self) -> None:
        """Start most runs from the labeled rows' posterior, so that if they mix slowly they err on the wide side.

        Some then settle with their states swapped, in a mode that has no weight and no way out. Those are restarted.
        """
        state = self._drawn_states(self._log_joint())
        state[_FROM_EM:] = -1
        self._update(state)
        fits = []
        for sweep in range(_WARM_UP):
            log_joint = self._log_joint()
            if sweep >= _WARM_UP - 10:
                fits.append(self._log_likelihood_by_run(log_joint))
            self._update(self._drawn_states(log_joint))
        fit, noise = np.mean(fits, axis=0), np.median(np.std(fits, axis=0))
        stuck = fit < fit.max() - 10 - 6 * noise
        source = np.where(stuck, self.rng.choice(np.flatnonzero(~stuck), _RUNS), np.arange(_RUNS))
        source[:_FROM_EM] = np.arange(_FROM_EM)  # if it is EM's mode that is poor, the runs must be seen to disagree
        self.parameters = [tuple(values[source] for values in drawn) for drawn in self.parameters]
        self.shares = self.shares[source]

    def run(self, count: int, kept: int, thin: int) -> tuple[list[Parameters], Table, Floats]:
        """`count` draws of the parameters and of the shares, and log odds by (run, kept sweep, probe, state)."""
        run, step = np.divmod(np.arange(count) * (_RUNS * kept) // count, kept)
        parameters = [tuple(np.empty((count, *values.shape[1:])) for values in drawn) for drawn in self.parameters]
        shares, watched = np.empty((count, len(self.rows.states))), []
        for place in range(kept):
            for _ in range(thin):
                self._update(self._drawn_states(log_joint := self._log_joint()))
            watched.append(_log_odds(np.concatenate([log(self.shares.T)[..., None], log_joint[..., :_PROBES]], axis=2)))
            chosen = np.flatnonzero(step == place)
            shares[chosen] = self.shares[run[chosen]]
            for stored, drawn in zip(parameters, self.parameters, strict=True):
                for store, values in zip(stored, drawn, strict=True):
                    store[chosen] = values[run[chosen]]
        return parameters, shares, np.stack(watched, axis=1)

    def _log_joint(self, labeled: Codes | None = None) -> Floats:
        """log p(x, state) by (state, run, obs), for the unlabeled rows or else for the chosen labeled ones."""
        total = np.repeat(log(self.shares.T)[..., None], self.size if labeled is None else len(labeled), axis=2)
        for part, drawn in zip(self.parts, self.parameters, strict=True):
            x = part.data.unlabeled if labeled is None else part.data.x[labeled]
            assert x is not None
            total += np.moveaxis(part.density.with_parameters(drawn).draw_log_likelihood(x), -1, 0)
        return total

    def _log_likelihood_by_run(self, log_joint: Floats) -> Vector:
        """Each run's log likelihood of the unlabeled rows and of a sample of the labeled ones."""
        labeled = sample_positions(self.rows, _LABELED_ROWS)
        at_true_state = self._log_joint(labeled)[self.rows.state[labeled], :, np.arange(len(labeled))]
        fit: Vector = log_sum_exp(log_joint, axis=0).sum(axis=1) + self.rows.row_weight[labeled] @ at_true_state
        return fit

    def _drawn_states(self, log_joint: Floats) -> Codes:
        """By (run, obs)."""
        cumulative = np.exp(log_joint - log_joint.max(axis=0))
        for state in range(1, len(cumulative)):  # several times as fast as cumsum along this axis
            cumulative[state] += cumulative[state - 1]
        state_codes: Codes = (cumulative[:-1] < self.rng.random(cumulative.shape[1:]) * cumulative[-1]).sum(axis=0)
        return state_codes

    def _update(self, state: Codes) -> None:
        self.parameters = [step(state, old, self.rng) for step, old in zip(self.steps, self.parameters, strict=True)]
        counts = np.column_stack([np.count_nonzero(state == code, axis=1) for code in range(len(self.rows.states))])
        mass = self.rng.standard_gamma(1 + self.rows.counts + counts)
        self.shares = mass / mass.sum(axis=1, keepdims=True)


def _log_odds(log_joint: Floats) -> Floats:
    """Of each state against the rest, with the states moved from the first axis to the last."""
    rests = [log_sum_exp(np.delete(log_joint, state, axis=0), axis=0) for state in range(len(log_joint))]
    return np.moveaxis(log_joint - np.array(rests), 0, -1)
