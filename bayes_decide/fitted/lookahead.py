"""What each priced test would save a row, with the best play afterwards."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product

import numpy as np

from bayes_decide.core.bayes import log, log_posterior, posterior
from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector
from bayes_decide.decision.sensitivity import perfect_value
from bayes_decide.decision.steps.workup import Foreseen, Tests, all_sets, net_values, promising_sets
from bayes_decide.fitted.completions import ROWS_A_STATE, Simulated, imputed
from bayes_decide.fitted.information import feature_values
from bayes_decide.fitted.model import FittedModel
from bayes_decide.models.contract import leaves
from bayes_decide.models.numerics import by_flags
from bayes_decide.models.queries import sampling

_MOST_ENUMERATED = 70_000
"""Combinations of results, times sets of tests."""
_SCORINGS_A_ROW = {"quick": 8192, "slow": 2048}
_IN_ANY_ORDER = {"quick": 8, "slow": 3}
_FEWEST_COMPLETIONS, _MOST_COMPLETIONS = 128, 1024
_CANDIDATES = 4
"""For each completion that is kept."""
_RANKING_ROWS = 400
_BLOCK_CELLS = 2_000_000


@dataclass(frozen=True)
class Lookahead:
    model: FittedModel
    """One that takes no gap in a priced column as evidence."""
    columns: Mask
    """By (test, feature), what each test measures."""
    prices: Vector

    def net_values(self, x: Table, probability: Table, costs: Floats) -> Table:
        """By (obs, test), what buying it next saves over acting now; -inf if it is not worth looking into."""
        values, gaps = np.full((len(x), len(self.prices)), -np.inf), np.isnan(x) & self.columns.any(axis=0)
        costs = np.broadcast_to(costs, (len(x), *costs.shape[1:]))
        least_price = np.where(gaps @ self.columns.T, self.prices, np.inf).min(axis=1)
        open_rows = np.flatnonzero(perfect_value(probability, costs) > least_price)
        if not len(open_rows):
            return values
        cases = np.column_stack([x, probability, costs.reshape(len(x), -1)])[open_rows]
        _, first, like = np.unique(cases.view(f"V{8 * cases.shape[1]}")[:, 0], return_index=True, return_inverse=True)
        distinct = open_rows[first]
        for wanted, alike in by_flags(gaps[distinct]):
            rows = distinct[alike]
            values[rows] = self._with_gaps(wanted, x[rows], probability[rows], costs[rows])
        values[open_rows] = values[distinct[like]]
        return values

    def _with_gaps(self, wanted: Mask, x: Table, probability: Table, costs: Floats) -> Table:
        tests = np.flatnonzero(self.columns @ wanted).tolist()
        levels = [self._levels[column] for column in np.flatnonzero(wanted)]
        combined = math.prod(len(own) or math.inf for own in levels)
        is_exact = combined * 2 ** len(tests) <= _MOST_ENUMERATED and combined <= _MOST_COMPLETIONS
        if (
            wanted.sum() == 1 and not is_exact and not self.imputes
        ):  # nothing can follow, and one column is integrated on a grid
            saved = feature_values(self.model, x, probability, costs, wanted)[:, wanted]
            return np.where(self.columns @ wanted, saved - self.prices, -np.inf)
        if is_exact or len(tests) <= _IN_ANY_ORDER[self._speed]:
            sets = all_sets(tests)
        else:
            order, partner = self._ranking
            sets = promising_sets([test for test in order if test in tests], partner, _IN_ANY_ORDER[self._speed])
        results = np.array(list(product(*levels)))[None] if is_exact else None
        count = int(np.clip(_SCORINGS_A_ROW[self._speed] // len(sets), _FEWEST_COMPLETIONS, _MOST_COMPLETIONS))
        count = results.shape[1] if results is not None else _FEWEST_COMPLETIONS if self.imputes else count
        size = _BLOCK_CELLS // (count * max(len(sets) * costs.shape[2], _CANDIDATES * x.shape[1]) // 4 + ROWS_A_STATE)
        parts = []
        for rows in row_blocks(len(x), size):
            block = _Block(self, x[rows], probability[rows], wanted)
            if self.imputes:
                values, weight = block.imputed(count, results)
            else:
                values, weight = (
                    block.drawn(count, costs[rows]) if results is None else (results, block.chances(results))
                )
            parts.append(net_values(sets, self.prices, weight, costs[rows], block.foreseen(values, is_exact), is_exact))
        return np.vstack(parts)

    @cached_property
    def imputes(self) -> bool:
        """Such a model foresees results just as it integrates them out, which its density may not bear out."""
        return sampling.imputes(self.model.density)

    @cached_property
    def simulated(self) -> list[Simulated]:
        def draw() -> list[Simulated]:
            rng = self.model.rng()
            return [Simulated.of(self.model, state, rng) for state in range(len(self.model.states))]

        return self.model.cached("simulated", draw)

    @cached_property
    def _levels(self) -> list[Vector]:
        """Each column's values, or none if it is continuous."""
        is_counted = self.columns.any(axis=0) & (not self.imputes and self.model.discrete)

        def found(column: int) -> Vector:
            values = np.concatenate([own.x[:, column] for own in self.simulated]) if is_counted[column] else np.zeros(0)
            return np.unique(values[~np.isnan(values)])

        return [
            found(column) if levels is None else np.arange(len(levels), dtype=np.float64)
            for column, levels in enumerate(self.model.schema.levels)
        ]

    def result_codes(self, values: Floats, columns: Codes, most: int) -> Codes | None:
        """One code for each combination of the values of these columns, unless there may be over `most`."""
        sizes = [len(self._levels[column]) for column in columns]
        if not 0 < math.prod(sizes) <= most:
            return None
        code = np.zeros(values.shape[:-1], dtype=np.intp)
        for column, size, own in zip(columns, sizes, np.moveaxis(values, -1, 0), strict=True):
            code = code * size + self._levels[column].searchsorted(own).clip(max=size - 1)
        return code

    @cached_property
    def _speed(self) -> str:
        """Whether to score a row takes many draws, imputations or kernels."""
        is_slow = self.model.sampled or self.imputes or any(leaf.holds_rows for leaf in leaves(self.model.density))
        return "slow" if is_slow else "quick"

    @cached_property
    def _ranking(self) -> tuple[list[int], Codes]:
        """The tests in order of information for their price, each given those before; and each one's best partner."""
        states, tests = len(self.model.states), range(len(self.prices))
        x = sampling.simulate(self.model.density, _RANKING_ROWS + 10 * states, states, self.model.rng(), None)[0]

        def information(chosen: Tests) -> float:
            hidden = self.columns.any(axis=0) & ~self.columns[list(chosen)].any(axis=0)
            scores = log_posterior(self.model.conditional.log_likelihood(np.where(hidden, np.nan, x))).clip(-700)
            return float(np.vecdot(np.exp(scores), scores).mean())

        alone, together = np.array([information(frozenset({test})) for test in tests]), np.zeros((len(tests),) * 2)
        for a, b in combinations(tests, 2):
            together[a, b] = together[b, a] = information(frozenset({a, b}))
        synergy = together - alone - alone[:, None]
        np.fill_diagonal(synergy, -np.inf)
        partner, order = synergy.argmax(axis=1), list[int]()
        while len(order) < len(tests):
            done, left = frozenset(order), [test for test in tests if test not in order]
            steps = [[test] for test in left] + [[a, int(partner[a])] for a in left if partner[a] in left]
            before, least = information(done), 1e-9 * self.prices.max() + 1e-300
            order += max(
                steps, key=lambda new: (information(done.union(new)) - before) / (self.prices[new].sum() + least)
            )
        return order, partner


@dataclass(frozen=True)
class _Block:
    """Some rows that lack the same priced columns. Completions of those are by (obs, completion, wanted column)."""

    lookahead: Lookahead
    x: Table
    probability: Table
    wanted: Mask

    def _log_likelihood(self, model: FittedModel, values: Floats, columns: Codes) -> Floats:
        filled = self.x[:, None].repeat(values.shape[1], axis=1)
        filled[:, :, columns] = values
        return model.log_likelihood(filled.reshape(-1, self.x.shape[1])).reshape(*filled.shape[:2], -1)

    @cached_property
    def _so_far(self) -> Floats:
        return self.lookahead.model.conditional.log_likelihood(self.x)[:, None]

    def _evidence(self, values: Floats, columns: Codes) -> Floats:
        """log p(values | the rest of the row, state), up to a constant for each completion."""
        with np.errstate(invalid="ignore"):
            change = self._log_likelihood(self.lookahead.model.conditional, values, columns) - self._so_far
        return np.where(np.isfinite(self._so_far), change, -np.inf)

    def chances(self, values: Floats) -> Table:
        """Those of completions that are every combination of results."""
        joint = self._log_likelihood(self.lookahead.model, values, np.flatnonzero(self.wanted))
        return np.asarray(np.vecmat(self.probability, posterior(joint.swapaxes(1, 2))))

    def imputed(self, count: int, results: Floats | None) -> tuple[Floats, Table]:
        """The model's own completions and their weights, or the weights of every combination of `results`."""
        values, chances = imputed(
            self.lookahead.model, self.x, self.wanted, count if results is None else _MOST_COMPLETIONS
        )
        weight = np.matvec(chances, self.probability)
        if results is None:
            return values, weight
        code = self.lookahead.result_codes(values, np.flatnonzero(self.wanted), size := results.shape[1])
        assert code is not None
        totals = np.array([np.bincount(own, mass, size) for own, mass in zip(code, weight, strict=True)])
        return results, totals

    def drawn(self, count: int, costs: Floats) -> tuple[Floats, Table]:
        """Completions and their weights. Each state gives as many, so that a rare and costly one is not missed."""
        simulated = self.lookahead.simulated
        each = -(-_CANDIDATES * count // len(simulated))
        values = np.hstack([own.completions(self.x, self.wanted, each) for own in simulated])
        share = posterior(self._evidence(values, np.flatnonzero(self.wanted)))
        # They are thinned in the order of where they lead, which takes out most of the noise.
        expected = (share * self.probability[:, None]) @ costs
        now = (self.probability[:, None] @ costs).argmin(axis=2, keepdims=True)
        rival = np.where(np.arange(costs.shape[2]) == now, np.inf, expected).min(axis=2)
        lead = (rival - np.take_along_axis(expected, now, axis=2)[..., 0]) / (
            np.matvec(share, self.probability) + 1e-300
        )
        kept = np.argsort(lead, axis=1)[:, _CANDIDATES // 2 :: _CANDIDATES, None][:, :count]
        values, share = (np.take_along_axis(part, kept, axis=1) for part in (values, share))
        return values, np.matvec(share / (share.sum(axis=1, keepdims=True) + 1e-300), self.probability)

    def foreseen(self, values: Floats, is_exact: bool) -> Foreseen:
        log_now = log(self.probability)[:, None]

        def after(tests: Tests) -> tuple[Floats, Codes | None]:
            if not tests:
                return np.broadcast_to(self.probability[:, None], (len(self.x), values.shape[1], len(log_now.T))), None
            is_shown = self.lookahead.columns[list(tests)].any(axis=0) & self.wanted
            columns, shown = np.flatnonzero(is_shown), values[..., is_shown[self.wanted]]
            result = self.lookahead.result_codes(shown, columns, values.shape[1] // (1 if is_exact else 8))
            if result is None or not is_exact:
                return posterior(self._evidence(shown, columns), log_now), result
            _, first, like = np.unique(result[0], return_index=True, return_inverse=True)
            return posterior(self._evidence(shown[:, first], columns), log_now)[:, like], result

        return after
