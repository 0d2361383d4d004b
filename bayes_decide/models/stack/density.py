"""The fitted stack: a joint density p_ref(x) P(state | x), made of a reference density and a classifier."""

import threading
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.bayes import log_sum_exp
from bayes_decide.core.notices import quietly
from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector
from bayes_decide.models.abilities import (
    Completions,
    Factors,
    HasDraws,
    HasParameters,
    HasSupport,
    Imputes,
    LeavesOut,
    LeftOut,
    Samples,
    lacks,
)
from bayes_decide.models.contract import Density, leaves, main_title
from bayes_decide.models.draws import as_chains
from bayes_decide.models.product import fit_with_gaps
from bayes_decide.models.queries import leave_out, sampling, scoring, shape
from bayes_decide.models.queries.posterior import declare, posterior_draws
from bayes_decide.models.stack.predictor import Predictor
from bayes_decide.models.stack.reference import Reference, ReferenceFamily, member_table
from bayes_decide.tables.training import Training

_FEWEST_SIMULATED = 4
_MOST_PROPOSED = 20_000
_fitting = threading.Lock()


class JointDensity(Density, HasDraws, Samples, HasSupport, LeavesOut, HasParameters, Factors):
    """p_ref(x) P(state | x). It is sampled by drawing rows from p_ref, and then giving each a state."""

    title = "a stack"
    balances_left_out = True
    is_calibrated = True
    tunes_in_folds = True

    @property
    @abstractmethod
    def log_shares(self) -> Vector:
        """Of the states among the training rows."""

    @abstractmethod
    def reference_density(self) -> Density:
        """The class densities whose mixture is p_ref."""

    @abstractmethod
    def members(self) -> pd.Series:
        """The weights of the members, heaviest first."""

    @abstractmethod
    def state_scores(self, x: Table, draw: int | None) -> Table:
        """Log likelihoods, up to a constant in each row."""

    def proposed(self, n: int, rng: np.random.Generator) -> tuple[Table, Table]:
        """Rows of p_ref: whole, and with the gaps that they would be recorded with."""
        counts = rng.multinomial(n, np.exp(self.log_shares))
        x, recorded = self._proposed_by(np.repeat(np.arange(len(counts)), counts), rng)
        return x[order := rng.permutation(n)], recorded[order]

    def _proposed_by(self, source: Codes, rng: np.random.Generator) -> tuple[Table, Table]:
        """As `proposed`, with a row from the class density of each of these states, which are in rising order."""
        counts, reference = np.bincount(source), self.reference_density()
        x = np.vstack(
            [sampling.sample(reference, state, counts[state], rng) for state in np.flatnonzero(counts).tolist()]
        )
        return x, sampling.with_gaps(reference, x, source, rng)

    def _labeled(self, n: int, rng: np.random.Generator, draw: int | None) -> tuple[Table, Table, Codes]:
        x, recorded = self.proposed(n, rng)
        log_joint = self.state_scores(recorded, draw) + self.log_shares
        return x, recorded, (log_joint + rng.gumbel(size=log_joint.shape)).argmax(axis=1)

    def _of_state(self, state: int, n: int, rng: np.random.Generator, draw: int | None) -> tuple[Table, Table]:
        parts, short = list[tuple[Table, Table]](), n
        while short > 0 or not parts:
            size = min(int(1.3 * short / np.exp(self.log_shares[state])) + 20, _MOST_PROPOSED)
            x, recorded, states = self._labeled(size, rng, draw)
            parts.append((x[states == state], recorded[states == state]))
            short -= len(parts[-1][0])
        x, recorded = (np.vstack(tables)[:n] for tables in zip(*parts, strict=True))
        return x, recorded

    def sample(self, state: int, n: int, rng: np.random.Generator, draw: int | None = None) -> Table:
        """Rows of p_ref, kept with probability P(state | x)."""
        return self._of_state(state, n, rng, draw)[0]

    def simulate(self, n: int, states: int, rng: np.random.Generator, draw: int | None) -> tuple[Table, Codes]:
        """The states come in their own shares, as a rare one would cost many rejections."""
        _, x, state = self._labeled(n, rng, draw)
        for rare in range(states):
            while (state == rare).sum() < min(_FEWEST_SIMULATED, n // states):
                spare = np.flatnonzero(state == np.bincount(state).argmax())[0]
                x[spare], state[spare] = self._of_state(rare, 1, rng, draw)[1][0], rare
        return x, state

    def posterior(self, rows: Training, scope: str) -> xr.Dataset:
        return posterior_draws(self.reference_density(), rows, scope)

    def declare(self, rows: Training, state: int | None, scope: str) -> None:
        declare(self.reference_density(), rows, state, scope)


@dataclass(eq=False)
class LazyReference:
    """p_ref, fitted on first use, since decisions never need it."""

    rows: Training | None
    kernel_rows: int
    fitted: Density | None = None

    def __call__(self) -> Density:
        with _fitting, quietly():
            if self.fitted is None:
                assert self.rows is not None
                self.fitted, self.rows = fit_with_gaps(ReferenceFamily(self.kernel_rows), self.rows), None
            return self.fitted


@dataclass(frozen=True, eq=False)
class StackDensity(JointDensity, Imputes):
    predictor: Predictor
    reference: LazyReference

    @property
    def block_rows(self) -> int:  # type: ignore[override]
        return min(self.predictor.block_rows, 512)

    @property
    def holds_rows(self) -> bool:
        has_real_rows = self.reference.kernel_rows > 0 and not self.predictor.donors.are_made_up
        return has_real_rows or any(leaf.holds_rows for leaf in leaves(self.marginal()))

    @property
    def method(self) -> str:
        return "members fitted in folds, pooled"

    @property
    def draws(self) -> int:
        return self.predictor.draws

    @property
    def log_shares(self) -> Vector:
        return self.predictor.log_shares[self.predictor.canonical.state_ranks]

    def conditional(self) -> Density:
        return self.predictor

    def marginal(self) -> Density:
        return self.reference()

    reference_density = marginal

    def log_likelihood(self, x: Table) -> Table:
        return self.predictor.log_likelihood(x) + self._log_density(self.marginal().log_likelihood(x))

    def draw_log_likelihood(self, x: Table) -> Floats:
        return self.predictor.draw_log_likelihood(x) + self._log_density(self.marginal().log_likelihood(x))

    def left_out(self, rows: Training) -> LeftOut:
        reference = leave_out.left_out(self.marginal(), rows).log_likelihood
        return LeftOut(self.predictor.left_out(rows).log_likelihood + self._log_density(reference))

    def _log_density(self, log_likelihood: Table) -> Table:
        return log_sum_exp(log_likelihood + self.log_shares)[:, None]

    def state_scores(self, x: Table, draw: int | None) -> Table:
        if draw is None:
            return scoring.evaluate(self.predictor, x, len(self.log_shares))
        return np.asarray(self.predictor.drawn(x, slice(draw, draw + 1), by_row=False)[0])

    @property
    def is_lumpy(self) -> Mask:
        return self.predictor.is_lumpy

    def completions(self, x: Table, wanted: Mask, count: int) -> Completions:
        return self.predictor.completions(x, wanted, count)

    def _proposed_by(self, source: Codes, rng: np.random.Generator) -> tuple[Table, Table]:
        """Categories, and numbers that crowd at a value such as zero, come from a similar donor of the same state.

        p_ref takes the first as independent and blurs the second, and the members have never seen such rows.
        """
        x, recorded = super()._proposed_by(source, rng)
        x = np.where(is_donated := self.is_lumpy, self.predictor.donated(recorded, source, rng), x)
        return x, np.where(is_donated & ~np.isnan(recorded), x, recorded)

    def discrete(self) -> Mask:
        return shape.discrete(self.marginal(), self.predictor.canonical.width)

    def members(self) -> pd.Series:
        return member_table(self.predictor.ensemble.names, self.predictor.ensemble.pool.weight)

    def posterior(self, rows: Training, scope: str) -> xr.Dataset:
        weights = as_chains((f"{scope}member",), self.predictor.weight_draws())
        names = {f"{scope}member": np.array(self.predictor.ensemble.names, dtype=str)}
        describes = "the members' weights in the draws behind the intervals, which are no Markov chain"
        return xr.Dataset({f"{scope}weight": weights}, names, {"describes": describes})

    def ignoring_gaps(self, columns: Mask) -> Self:
        reference = replace(self.reference, rows=None, fitted=scoring.ignoring_gaps(self.marginal(), columns))
        return replace(self, predictor=self.predictor.ignoring_gaps(columns), reference=reference)

    def without_rows(self, rows: Training) -> Self:
        reference = replace(self.reference, rows=None, fitted=self.marginal())
        return replace(self, predictor=replace(self.predictor, held_out=None), reference=reference)


def member_weights(density: Density) -> pd.Series:
    """The weights of the members of the one stack in a model."""
    if len(stacks := [leaf for leaf in leaves(density) if isinstance(leaf, JointDensity | Reference)]) != 1:
        raise lacks(density.title if stacks else main_title(density), "members", "model='auto'")
    return stacks[0].members()
