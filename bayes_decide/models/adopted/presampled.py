"""What PyMC's and Bambi's models share once they are sampled: draws of P(state | x) at any rows.

That includes reading a trace, and leaving out a group that has effects of its own.
"""

import hashlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayes_decide.core.bayes import log_sum_exp
from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.design import redesigned
from bayes_decide.core.labels import as_column, as_labels, label_array, listed
from bayes_decide.core.notices import NotSupportedError, notify, quietly
from bayes_decide.core.psis import is_refuted, pareto_doubt
from bayes_decide.core.rows import as_frame
from bayes_decide.core.types import Codes, Floats, FrameLike, GroupsLike, Label, Labels, Table, Vector
from bayes_decide.models.abilities import FROM_HIERARCHY, Discriminates, HasParameters, HasPrior, LeftOut
from bayes_decide.models.adopted.libraries import adopted_name, columns_with_gaps
from bayes_decide.models.contract import Density, Family
from bayes_decide.models.draws import BATCHES, BLOCK_CELLS, ROUGH_DRAWS, MonteCarloDensity, by_psis
from bayes_decide.models.inference.builder import ModelError
from bayes_decide.models.inference.convergence import Convergence, Remedies, RunStatistics
from bayes_decide.models.inference.nuts import ARVIZ_NAMES, run_statistics
from bayes_decide.models.numerics import in_one_fold
from bayes_decide.tables.arguments import read_fit_data
from bayes_decide.tables.similarity import row_hashes
from bayes_decide.tables.training import Training
from bayes_decide.tables.weights import Weighted

type Variables = dict[str, xr.DataArray]
"""Each is by (chain, draw, ...)."""

PROBED_DRAWS = 3
_TOLERANCE = 1e-6
_OF_CHAINS = frozenset({"diverging", "tree_depth", "n_steps", "step_size", "accept", "accepted", "nstep_in"})
"""Statistics of Hamiltonian, Metropolis and slice samplers."""
type Scorer = Callable[[Table], Floats]
"""From rows to log P(code) by (draw, obs, code)."""

_FEWEST_WHOLE_ROWS = 20
_MOST_EFFECTS = 200
_ENOUGH_EFFECTS = 20
"""The effective number that every integral should have, at the median draw."""


@dataclass(frozen=True, eq=False, repr=False)
class SampledModel(ABC):
    """The user's model and a copy of its draws. Nothing here ever changes the model."""

    model: Any
    posterior: Variables
    stats: Variables
    features: Labels

    @abstractmethod
    def __call__(self, x: Table) -> Floats:
        """log P(code | x, θ) by (draw, obs, code), where only `groupings` may have gaps. The codes are the model's."""

    @abstractmethod
    def at_draws(self, x: Table, draws: Codes) -> Floats:
        """The same for training rows, at only these draws."""

    @property
    @abstractmethod
    def response(self) -> str:
        """The name of the variable that observes the states."""

    @abstractmethod
    def log_prior(self, x: Table) -> dict[str, Vector]:
        """Each variable's log prior density by draw. `x` holds the training rows, which a prior may be made from."""

    @property
    def groupings(self) -> Labels:
        """The columns in which a gap is a new group, whose effects it can draw."""
        return ()

    @property
    @abstractmethod
    def indices(self) -> Labels:
        """The columns whose values pick an effect, even if they are numbers."""

    @abstractmethod
    def with_fresh_effects(self, x: Table, columns: Codes) -> Iterator[Scorer] | None:
        """Endless versions of the model, in which each level of these columns has an effect drawn from its prior.

        None if some column has no effect that can be drawn. `x` holds the training rows.
        """

    @abstractmethod
    def remedy_for_new_level(self, columns: list[Label]) -> str:
        """How to change the model so that it takes a new category in these columns. Empty if they hold none."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of chains, and of draws in each."""
        return next(iter(self.posterior.values())).shape[:2]

    def __repr__(self) -> str:
        return f"<{adopted_name(self.model)}, {self.shape[0]} chains of {self.shape[1]} draws>"


@dataclass(frozen=True)
class Adoption:
    """An adopted model as a family, with the rows that it was sampled on."""

    family: Family
    X: pd.DataFrame
    y: pd.Series
    model_rows: int = 0
    source: Codes | None = None
    counts: Vector | None = None
    """Set for a model of k in n. There is then a row for each state that occurs in a `source` row of the model's."""

    @classmethod
    def of(cls, sampled: SampledModel, X: pd.DataFrame, counts: Table, labels: Labels) -> Self:
        """`counts` holds how often each code was observed, by (obs, code), and `labels` each code's state."""
        source, code = np.nonzero(counts)
        X, weights = X.iloc[source], counts[source, code].astype(np.float64)
        y = pd.Series(label_array(labels)[code], X.index, name=sampled.response)
        with quietly():
            rows = read_fit_data(X, y, 0).rows.rows(Weighted.of(weights, "count").source)
        family = Presampled(sampled, labels, _checksum(rows))
        return cls(family, X, y) if (counts.sum(axis=1) == 1).all() else cls(family, X, y, len(counts), source, weights)

    @property
    def weighting(self) -> str | None:
        return None if self.counts is None else "count"

    def fit_arguments(self, groups: GroupsLike, data: FrameLike | None) -> dict[str, Any]:
        """Those of `fit`, from `groups` and `data` that have an entry for each of the model's own rows."""
        if self.source is None:
            return {"X": self.X, "y": self.y, "groups": groups, "data": data}
        frame, rows = None if data is None else as_frame(data), len(np.unique(self.source))
        if groups is None and rows < _FEWEST_WHOLE_ROWS:
            notify(
                f"The model's {rows} rows are too few to leave out whole, so risks leave out one trial at a time. They "
                "hold for more trials like these, if trials are independent. For new rows, label each in groups=."
            )
            groups = False
        elif groups is None:
            groups = self.source
        elif not isinstance(groups, str | bool):
            groups = self._by_source(pd.Series(as_column(groups, "groups")), "groups")
        data = None if frame is None else self._by_source(frame, "data")
        return {"X": self.X, "y": self.y, "groups": groups, "data": data, "sample_weight": self.counts}

    def _by_source(self, table: pd.DataFrame | pd.Series, name: str) -> Any:
        if len(table) != self.model_rows:
            raise ValueError(f"{name}= has {len(table):,} rows, and the model {self.model_rows:,}. Give one for each.")
        return table.iloc[self.source].set_axis(self.X.index)


class Presampled(Family):
    """A fit that is already made. It serves the rows that it was sampled on, and no others."""

    learns_gaps = True

    def __init__(self, sampled: SampledModel, labels: Labels, checksum: str) -> None:
        self.sampled = sampled
        self.labels = labels
        self.checksum = checksum

    @property
    def given_names(self) -> Labels:
        """A model of P(state | x) is conditioned on every column."""
        return self.sampled.features

    def __repr__(self) -> str:
        return repr(self.sampled)

    def check_takes_weights(self) -> None:
        """It does, as bundles of a k-in-n model's trials. `fit` refuses other rows."""

    def __sklearn_clone__(self) -> Self:
        return self

    def fit(self, rows: Training) -> Density:
        if _checksum(rows) != self.checksum:
            raise NotSupportedError(
                f"An adopted {adopted_name(self.sampled.model)} is never sampled again, so it cannot be refitted.",
                "Use loo_trials(); or sample it on the other rows yourself, and adopt that.",
            )
        codes = np.array([self.labels.index(state) for state in rows.states])
        return PresampledDensity(self.sampled, codes, rows.counts / rows.counts.sum())


@dataclass(frozen=True, eq=False)
class PresampledDensity(Discriminates, MonteCarloDensity, HasParameters, HasPrior):
    """Under the training shares every draw has the same p(x), so the draws' probabilities are averaged equally."""

    sampled: SampledModel
    codes: Codes
    """The model's own code for each state."""
    state_shares: Vector

    holds_rows = False
    remedies = Remedies(
        longer_run="sample it for longer and adopt the new trace",
        more_draws="adopt a trace with more draws",
        smaller_steps="adopt a trace sampled with a higher target acceptance rate",
        deeper_trees="adopt a trace sampled with deeper trees",
        for_left_out="score held-out rows with trials(X, y)",
        for_log_score="score held-out rows with trials(X, y)",
    )

    @property
    def shares(self) -> Vector:
        return self.state_shares

    @property
    def states(self) -> int:
        return len(self.codes)

    @property
    def draws(self) -> int:
        return int(np.prod(self.sampled.shape))

    @property
    def method(self) -> str:
        return f"the draws of a {adopted_name(self.sampled.model)}"

    def draw_log_likelihood(self, x: Table) -> Floats:
        name, features = adopted_name(self.sampled.model), self.sampled.features
        if gaps := [column for column in columns_with_gaps(x, features) if column not in self.sampled.groupings]:
            problem = (
                f"Column {listed(gaps)} has a gap, or a category that training never saw. The adopted {name} has no "
                "p(x) by which to integrate it out, so fill or drop those rows."
            )
            raise ValueError(f"{problem} {self.sampled.remedy_for_new_level(gaps)}".strip())
        table = self.sampled(x)
        if (wrong := ~sums_to_one(table).all(axis=0)).any():
            raise ValueError(
                f"The adopted {name} gives no valid probabilities at the row "
                f"{dict(zip(features, x[wrong][0].tolist(), strict=True))}. Correct or drop it."
            )
        return np.asarray(table[..., self.codes] - np.log(self.shares))

    def at_draws(self, x: Table, draws: Codes) -> Floats:
        """The training rows' log probabilities by (draw, obs, state), at only these draws."""
        return self.sampled.at_draws(x, draws)[..., self.codes]

    def rough_log_likelihood(self, x: Table) -> Table:
        drawn = self.at_draws(x, np.arange(0, self.draws, max(self.draws // ROUGH_DRAWS, 1)))
        return np.asarray(log_sum_exp(drawn, axis=0) - np.log(self.shares))

    def left_out(self, rows: Training) -> LeftOut:
        """Counts of trials have become copies of a row, which are scored once."""
        apart = rows.left_weight if rows.groups is None else rows.groups
        place = pd.factorize(row_hashes(np.column_stack([rows.x, rows.state, apart])))[0]
        first = np.unique(place, return_index=True)[1]
        weights = rows.left_weight[first] if rows.groups is None else np.bincount(place, rows.row_weight)
        result = self._left_out(redesigned(rows.rows(first), weights=weights, are_counts=False))
        assert result.pareto_k is not None
        return LeftOut(result.log_likelihood[place], result.pareto_k[place], result.draws)

    def _left_out(self, rows: Training) -> LeftOut:
        if rows.groups is None:
            return by_psis(self, rows)
        picks_effect = np.union1d(rows.categorical, [rows.features.index(name) for name in self.sampled.indices])
        by_group = [
            column for column in picks_effect.astype(np.intp) if in_one_fold(rows.x[:, column], rows.groups).all()
        ]
        result = self._without_own_effects(rows, np.array(by_group)) if by_group else by_psis(self, rows)
        if is_refuted(result.pareto_k):
            raise _cannot_leave_out(f"that is unreliable for {pareto_doubt(result.pareto_k, result.draws)}")
        return result

    def _without_own_effects(self, rows: Training, columns: Codes) -> LeftOut:
        """For groups that each have their own levels of these columns. Each is scored as a new group would be."""
        names = listed(rows.features[column] for column in columns)
        refusal = _cannot_leave_out(
            f"each has its own effect of column {names}, which cannot be drawn from a hierarchy"
        )
        if (fresh := self.sampled.with_fresh_effects(rows.x, columns)) is None:
            raise refusal
        try:
            as_new = _Redrawn(next(fresh), self)
        except (ModelError, NotImplementedError) as error:
            raise refusal from error
        by_group = marginal_likelihood(fresh, rows, self.codes[rows.state], columns, self.draws)
        return by_psis(as_new, rows, by_unit=by_group)

    def new_levels(self) -> dict[Label, str]:
        sampled = self.sampled
        return dict.fromkeys(sampled.features, "refused") | dict.fromkeys(sampled.groupings, FROM_HIERARCHY)

    def log_prior(self, rows: Training) -> dict[str, Table]:
        return {name: values[:, None] for name, values in self.sampled.log_prior(rows.x).items()}

    def prior_fingerprint(self) -> Vector:
        return np.zeros(0)  # the draws are saved, so a changed prior changes no prediction

    def before_data(self, rows: Training) -> NoReturn:
        self.refuse()

    def sample_draw(self, state: int, n: int, rng: np.random.Generator, draw: int) -> NoReturn:
        self.refuse()

    def declare(self, rows: Training, state: int | None, scope: str) -> NoReturn:
        raise NotSupportedError("An adopted model is not built again.", "Use the one that you passed in.")

    def posterior(self, rows: Training, scope: str) -> xr.Dataset:
        draws = xr.Dataset(self.sampled.posterior).copy(deep=True)
        # The caller labels `state` in our order, which need not be the model's.
        return draws.rename({name: f"of_{name}" for name in ("state", "class_prior") if name in {*draws, *draws.dims}})

    def sample_stats(self) -> xr.Dataset:
        return xr.Dataset(self.sampled.stats).copy(deep=True)

    def run_statistics(self) -> list[RunStatistics]:
        recorded = {ARVIZ_NAMES.get(name, name): values.values for name, values in self.sampled.stats.items()}
        return [run_statistics(np.zeros(self.sampled.shape, dtype=bool), recorded)]

    def convergence(self, rows: Training) -> list[Convergence]:
        quantities = [variable.values.astype(np.float64) for variable in self.sampled.posterior.values()]
        divergences = int(np.sum(self.sampled.stats.get("diverging", 0)))
        return [replace(Convergence.of(quantities, divergences), is_mcmc=self.is_mcmc)] * self.states

    @property
    def is_mcmc(self) -> bool:
        """Whether a Markov chain's sampler recorded its steps. An approximation's draws have no such record."""
        return not _OF_CHAINS.isdisjoint(self.sampled.stats)


@dataclass(frozen=True)
class _Redrawn:
    """A density's draws, with fresh effects."""

    scorer: Scorer
    density: PresampledDensity

    @property
    def draws(self) -> int:
        return self.density.draws

    def draw_log_likelihood(self, x: Table) -> Floats:
        return np.asarray(self.scorer(x)[..., self.density.codes] - np.log(self.density.shares))


def _cannot_leave_out(reason: str) -> NotSupportedError:
    return NotSupportedError(
        f"The draws of an adopted model cannot be made to forget these groups: {reason}.",
        "Sample it without some groups, adopt that, and score those groups with trials(X, y). Or adopt it with "
        "groups=False, for the risk of more cases from the same groups.",
    )


def group_of(trace: object, name: str) -> xr.Dataset:
    """One group of a trace, which is empty if the trace lacks it. A Dataset is taken as a posterior alone."""
    if isinstance(trace, xr.Dataset):
        return trace if name == "posterior" else xr.Dataset()
    if not isinstance(trace, xr.DataTree):
        raise TypeError(f"The trace must be the DataTree that sampling returned; got {type(trace).__name__}.")
    return trace[name].to_dataset() if name in trace.children else xr.Dataset()


def read_posterior(trace: object) -> xr.Dataset:
    posterior = group_of(trace, "posterior")
    if posterior.sizes.get("chain", 0) * posterior.sizes.get("draw", 0) < BATCHES:
        raise ValueError(
            f"The trace needs a group 'posterior' with at least {BATCHES} draws, by 'chain' and 'draw'. "
            "Give what sampling returned."
        )
    floats = (
        values for values in posterior.values() if values.dtype.kind == "f" and {"chain", "draw"} <= {*values.dims}
    )
    blank = [
        np.isnan(values.transpose("chain", "draw", ...).values).all(axis=tuple(range(2, values.ndim)))
        for values in floats
    ]
    if blank and (is_blank := np.all(blank, axis=0)).any():
        raise ValueError(
            f"{is_blank.mean():.0%} of the trace's draws are NaN, as when sampling is interrupted. Sample again, "
            "or give the chains that ended."
        )
    return posterior


def copied(group: xr.Dataset, names: Iterable[Any]) -> Variables:
    """Those variables, safe from later changes to the trace."""
    return {name: group[name].reset_coords(drop=True).transpose("chain", "draw", ...).copy().load() for name in names}


def read_stats(trace: object) -> Variables:
    """What the sampler recorded for the draws that the posterior has, which may have been thinned."""
    stats, posterior = group_of(trace, "sample_stats"), group_of(trace, "posterior")
    names = [name for name, stat in stats.items() if stat.dims == ("chain", "draw") and stat.dtype.kind in "biuf"]
    try:
        return copied(stats.sel(chain=posterior["chain"], draw=posterior["draw"]), names)
    except KeyError:
        return {}


def state_labels(states: Iterable[Label] | None, default: Labels, observed: Codes) -> Labels:
    """The label of each of the model's codes. `default` has one for each, and `observed` are those that occur."""
    labels = default if states is None else as_labels(states, "state")
    if len(labels) != len(default):
        raise ValueError(
            f"states= has {len(labels)} labels, but the model has {len(default)} outcomes. Give one for each of the "
            f"codes 0 to {len(default) - 1}, in that order."
        )
    if absent := [label for code, label in enumerate(labels) if code not in observed]:
        raise ValueError(
            f"No training row has the state {listed(absent)}, so the class prior that the model assumes for it is "
            "unknown. Drop it from the model, or add rows."
        )
    return labels


def sums_to_one(log_probability: Floats) -> Any:
    return np.abs(np.exp(log_probability).sum(axis=-1) - 1) < _TOLERANCE


def agree(first: Floats, second: Floats) -> bool:
    """Whether two tables of probabilities differ by rounding alone."""
    return first.shape == second.shape and np.allclose(first, second, rtol=0, atol=_TOLERANCE)


def check_rowwise(probability: Callable[[Table], Floats], x: Table, expected: Floats, fault: Exception) -> None:
    """Raise `fault` unless the rows keep their probabilities, by (draw, obs, code), in other orders and batches."""
    for rows in _other_batches(x):
        try:
            with np.errstate(all="ignore"):
                found = probability(x[rows])
        except Exception as error:  # sizes that do not match are reported in many ways
            raise fault from error
        if not agree(found, expected[:, rows]):
            raise fault


def _other_batches(x: Table) -> Iterator[Codes]:
    order = np.random.default_rng(0).permutation(len(x))
    yield from (order, order[: len(x) // 3 + 1], order[:1], order[-1:])


def _checksum(rows: Training) -> str:
    labels = repr((rows.features, rows.levels, rows.states)).encode()
    return hashlib.sha256(labels + rows.x.astype("<f8").tobytes() + rows.state.astype("<i8").tobytes()).hexdigest()


def marginal_likelihood(fresh: Iterator[Scorer], rows: Training, code: Codes, columns: Codes, draws: int) -> Table:
    """The log likelihood of the rows' codes by (draw, group), averaged over `fresh` effects of these columns.

    No reweighting of the draws can forget an effect that was fitted to one group alone. The shared parameters can
    forget the group, by weights from this likelihood, in which the effect is integrated out.
    """
    part = _linked(rows.x[:, columns])
    membership, blocks = _membership(part), row_blocks(len(part), BLOCK_CELLS // (draws * len(rows.states)))
    total = squares = np.full((draws, membership.shape[1]), -np.inf)
    tried = 0
    for scorer in itertools.islice(fresh, _MOST_EFFECTS):
        tables = (_at_codes(scorer(rows.x[block]), code[block]) * rows.row_weight[block] for block in blocks)
        by_part = sum(table @ membership[block] for table, block in zip(tables, blocks, strict=True))
        total, squares, tried = np.logaddexp(total, by_part), np.logaddexp(squares, 2 * by_part), tried + 1
        if np.median(2 * total - squares, axis=0).min() > np.log(_ENOUGH_EFFECTS):
            break
    group = rows.units[np.unique(part, return_index=True)[1]]
    return np.asarray((total - np.log(tried)) @ _membership(group))


def _at_codes(table: Floats, code: Codes) -> Table:
    return table[:, np.arange(len(code)), code]


def _linked(levels: Table) -> Codes:
    """Sets of rows that share no level with one another. Each is integrated apart, which takes far fewer effects."""
    links = sparse.hstack([_membership(np.unique(column, return_inverse=True)[1]) for column in levels.T])
    graph = sparse.block_array([[None, links], [links.T, None]])
    return np.asarray(connected_components(graph, directed=False)[1][: len(levels)], dtype=np.intp)


def _membership(codes: Codes) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))
