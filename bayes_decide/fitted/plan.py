"""A plan for buying measurements one after another."""

import numbers
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayes_decide.core.bayes import TIE, bayes_action, posterior
from bayes_decide.core.labels import label_array, listed, plain, position
from bayes_decide.core.loss import check_loss, loss_columns
from bayes_decide.core.notices import NotSupportedError, check_fraction, notify, quietly
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.scores import Scores
from bayes_decide.core.types import (
    Codes,
    ColumnLike,
    Floats,
    FrameLike,
    GroupsLike,
    Mask,
    Seed,
    Table,
    TableLike,
    Vector,
)
from bayes_decide.decision.class_belief import ClassBelief
from bayes_decide.decision.policy import Policy, is_plain
from bayes_decide.evaluation.decided import priced_figures
from bayes_decide.evaluation.mix import state_factors, warn_if_other_mix
from bayes_decide.fitted.lookahead import Lookahead
from bayes_decide.fitted.misfit import warn_if_refuted
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.new_rows import expecting_gaps, warn_if_costs_are_rescaled
from bayes_decide.fitted.scores import held_out_trials, labeled_trials, score_rows, under
from bayes_decide.fitted.seen import share_seen
from bayes_decide.models.queries.scoring import ignoring_gaps
from bayes_decide.models.queries.shape import check_has_marginal
from bayes_decide.tables.weights import WeightsLike

_BY_CHANCE = 0.001


class Plan:
    """Which measurement to buy next for each row, or to stop and act. `BayesClassifier.plan` makes one.

    Parameters
    ----------
    model, policy, prices : object
        What `BayesClassifier.plan` has made of its arguments.

    Notes
    -----
    It is exact for up to about eight tests with few results each. Otherwise it looks ahead on simulated results, to
    every order of the most promising tests, to the others after those, and to each test alone and with its best
    partner.

    Examples
    --------
    Neither column says anything alone, but the two agree in one state and differ in the other.

    >>> rng = np.random.default_rng(0)
    >>> a, noise, state = rng.normal(size=1000), rng.normal(0, 0.3, 1000), rng.random(1000) < 0.5
    >>> X = pd.DataFrame({"a": a, "b": np.where(state, a, -a) + noise})
    >>> clf = bd.BayesClassifier("gaussian", random_state=0).fit(X, state)
    >>> loss = bd.Loss.binary(positive=True, negative=False, miss=100, false_alarm=100)
    >>> plan = clf.plan(loss, prices={"a": 2, "b": 5})
    >>> plan.decide(pd.DataFrame({"a": [1.5, 1.5], "b": [np.nan, 1.4]})).measure.values.tolist()
    ['b', '']
    """

    def __init__(self, model: FittedModel, policy: Policy, prices: Mapping[Any, float]) -> None:
        check_has_marginal(model.density)
        check_loss(policy.loss, model.states)
        if not is_plain(policy):
            raise NotSupportedError(
                "A plan takes the action of least expected loss, so it cannot follow a rule, a limit or novel=.",
                "Give it the loss alone, as in clf.plan(clf.policy_.loss, prices=...).",
            )
        self._names, columns, amounts = _read_prices(prices, model)
        self._is_priced, self._policy = columns.any(axis=0), policy
        priced = {name for name, is_priced in zip(model.features, self._is_priced, strict=True) if is_priced}
        if costly := priced.intersection(loss_columns(policy.loss, set(model.features).__contains__)):
            raise ValueError(
                f"The loss takes a cost from column {listed(sorted(costly, key=str))}, so that must be known from the "
                "start. Drop its price, or take the cost from another column."
            )
        model = under(model, policy.class_prior)
        self._model = replace(model, density=ignoring_gaps(model.density, self._is_priced))
        self._lookahead, self._fitted = Lookahead(self._model, columns, amounts), model

    def __repr__(self) -> str:
        return f"Plan(prices={dict(zip(self._names, self._lookahead.prices.tolist(), strict=True))})"

    def _next(self, x: Table, probability: Table, costs: Floats) -> tuple[Codes, Vector]:
        """Each row's test, or -1 to stop, and the expected loss of following the plan."""
        with quietly():  # the rows' notices were given already, and the rest are of simulated ones
            values = self._lookahead.net_values(x, probability, costs)
        expected = (probability[:, None] @ costs)[:, 0]
        saving = values.max(axis=1)
        is_worth = saving > TIE * np.ptp(expected, axis=1) + TIE * self._lookahead.prices.max()
        return np.where(is_worth, values.argmax(axis=1), -1), expected.min(axis=1) - np.where(is_worth, saving, 0)

    @shows_progress("Planning")
    def decide(self, X: TableLike, *, data: FrameLike | None = None) -> xr.Dataset:
        """Say what to measure next in each row.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows. A gap in a priced column means that it is not measured yet, and is no evidence of the state.
        data : DataFrame or mapping, optional
            More columns for per-row costs.

        Returns
        -------
        Dataset
            With these variables:

            - `measure` (obs): what to measure next, or "" to stop. A tuple's names are joined by "+".
            - `decision` (obs): the action, were one to stop now.
            - `expected_loss` (obs): of following the plan from here, with the prices that are still to pay.
            - `expected_loss_now` (obs): of stopping now.
            - `probability` (obs, state): given what is known now.
        """
        with expecting_gaps():
            scores, x = score_rows(self._model.conditional, X, self._policy.class_prior, data)
        warn_if_costs_are_rescaled(self._fitted, self._policy.loss, data)
        warn_if_refuted(self._fitted, "The plan and its expected losses")
        belief = ClassBelief(scores, self._policy.loss)
        test, expected = self._next(x, belief.probability, belief.costs)
        figures = {
            "measure": label_array((*self._names, ""))[test],
            "decision": label_array(belief.actions)[belief.best],
            "expected_loss": expected,
            "expected_loss_now": belief.expected_loss.min(axis=1),
        }
        return belief.labeled(figures, state=scores.states).assign(probability=(("obs", "state"), belief.probability))

    @shows_progress("Following the plan")
    def replay(
        self,
        X: TableLike,
        y: ColumnLike,
        *,
        groups: GroupsLike = None,
        weights: WeightsLike | None = None,
        data: FrameLike | None = None,
        interval: float = 0.9,
        random_state: Seed = 0,
    ) -> xr.Dataset:
        """Hide the priced columns of held-out rows, follow the plan, and say what that cost.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows, with every priced column filled in.
        y : array_like
            Their true states.
        groups, weights, data : optional
            As in `BayesClassifier.trials`.
        interval : float, default 0.9
            The probability of each interval.
        random_state : int, default 0
            For the bootstrap.

        Returns
        -------
        Dataset
            Means for a row. The first three have `_lower` and `_upper` limits, as in `bd.risk`.

            - `risk`: the loss and the prices.
            - `baseline`: that of the better of measuring nothing and everything, which `baseline_action` names.
            - `saving`: the baseline less the risk.
            - `nothing`, `everything`: those two, with prices.
            - `spent`: the prices alone.
            - `measured` (measure): the share of rows that got each measurement.
            - `expected_loss`: what the plan expected the risk to be.
        """
        check_fraction("interval", interval)
        trials, x = labeled_trials(self._model.conditional, X, y, data=data)
        self._check_replayable(x, trials.codes, trials.scores)
        with quietly():
            design = held_out_trials(self._fitted.conditional, X, y, groups, weights, data).design
        weight, scores = design.row_weight(len(x)), trials.scores
        if self._policy.class_prior is None:
            warn_if_other_mix(replace(trials, design=design))
        else:
            scores = scores.under(mix := self._model.chosen_class_prior(self._policy.class_prior))
            factors = state_factors(mix, np.bincount(trials.codes, weight, len(scores.states)))
            weight = weight * np.array(list(factors.values()))[trials.codes]
            design = replace(design, weights=weight, are_counts=False)
        costs = scores.costs(self._policy.loss)
        costs = np.broadcast_to(costs, (len(costs), len(x), *costs.shape[2:]))
        mean_costs, rows, prices = costs.mean(axis=0), np.arange(len(x)), self._lookahead.prices
        bought, promised = self._followed(x, scores, mean_costs)

        ways, paid = {}, {}
        for name, tests in (("plan", bought), ("nothing", bought & False), ("everything", self._everything())):
            action = bayes_action(self._probability(self._known(x, tests), scores), mean_costs)
            ways[name] = action, np.broadcast_to(tests @ prices, len(x))
            paid[name] = np.average(mean_costs[rows, trials.codes, action] + tests @ prices, weights=weight)
        best, rng = min("nothing", "everything", key=paid.__getitem__), np.random.default_rng(random_state)
        result = priced_figures(replace(trials, design=design), costs, [ways["plan"], ways[best]], interval, rng)
        result = result.assign(
            baseline_action=f"measure {best}",
            nothing=paid["nothing"],
            everything=paid["everything"],
            spent=np.average(bought @ prices, weights=weight),
            expected_loss=np.average(promised, weights=weight),
        )
        if (result["risk_draws"] < result["expected_loss"]).mean() < _BY_CHANCE:
            notify(
                f"The plan expected to cost {result['expected_loss']:.4g} a row, and it cost {result['risk']:.4g}. The "
                "model does not suit these rows, so trust the replay's figure"
                + ("." if self._lookahead.imputes else ", and try model='auto'.")
            )
        shares = np.average(bought, 0, weight)
        return result.assign(measured=xr.DataArray(shares, {"measure": label_array(self._names)}, "measure"))

    def _known(self, x: Table, bought: Mask) -> Table:
        return np.where(self._is_priced & ~(bought @ self._lookahead.columns), np.nan, x)

    def _probability(self, x: Table, scores: Scores) -> Table:
        with quietly():
            return posterior(self._model.conditional.log_likelihood(x), scores.class_prior.log)

    def _followed(self, x: Table, scores: Scores, costs: Floats) -> tuple[Mask, Vector]:
        """By (obs, test), what the plan buys; and the expected loss that it starts with."""
        bought, going, promises = np.zeros((len(x), len(self._names)), dtype=bool), np.arange(len(x)), []
        while len(going):
            known = self._known(x[going], bought[going])
            test, expected = self._next(known, self._probability(known, scores), costs[going])
            going = going[test >= 0]
            bought[going, test[test >= 0]] = True
            promises.append(expected)
        return bought, promises[0]

    def _everything(self) -> Mask:
        """All the tests, less the dearest of any that only measure what others do."""
        columns, chosen = self._lookahead.columns, np.ones(len(self._names), dtype=bool)
        for test in np.argsort(-self._lookahead.prices / columns.sum(axis=1), kind="stable"):
            chosen[test] = (columns[chosen].sum(axis=0)[columns[test]] == 1).any()
        return chosen

    def _check_replayable(self, x: Table, state: Codes, scores: Scores) -> None:
        if (gaps := np.isnan(x) & self._is_priced).any():
            names = [name for name, has_gap in zip(self._model.features, gaps.any(axis=0), strict=True) if has_gap]
            raise ValueError(
                f"A replay needs the value of everything that the plan may buy, but column {listed(names)} has a gap "
                f"or an unknown category in row {listed(scores.index[gaps.any(axis=1)])}. Drop those rows."
            )
        if share := share_seen(self._fitted, x, state):
            notify(
                f"{share:.0%} of these rows are among the training rows, so their risk will look too low. Use new rows."
            )


def planning_model(plan: Plan) -> FittedModel:
    """The model as the plan uses it, for which a gap in a priced column is no evidence."""
    return plan._model  # noqa: SLF001


def _read_prices(prices: Mapping[Any, float], model: FittedModel) -> tuple[tuple[str, ...], Mask, Vector]:
    """Each test's name, the columns that it measures by (test, feature), and its price."""
    if not hasattr(prices, "items") or not len(prices):
        raise ValueError("prices must say what some column costs to measure, as in {'blood': 5, ('ecg', 'pulse'): 2}.")
    names, columns, amounts = list[str](), np.zeros((len(prices), len(model.features)), dtype=bool), list[float]()
    known = model.schema.read_columns
    for own, (key, price) in zip(columns, prices.items(), strict=True):
        features = key if isinstance(key, tuple) and key and key not in model.features else (key,)
        if left_out := [name for name in features if name not in known and name in model.schema.notes]:
            raise ValueError(
                f"The model does not use column {left_out[0]!r} ({model.schema.notes[left_out[0]]}). Drop its price."
            )
        bought = {known[position(name, known, "column")] for name in features}
        own[:] = [not bought.isdisjoint(sources) for sources in model.schema.sources]
        if not isinstance(price, numbers.Real) or not 0 <= float(price) < np.inf:
            raise ValueError(f"The price of {plain(key)!r} must be a number, zero or more; got {price!r}.")
        if (own & model.given).any():
            raise ValueError(f"The model is given {plain(key)!r}, so it cannot foresee its value. Drop its price.")
        names.append("+".join(map(str, features)))
        amounts.append(float(price))
    for sources, tests in zip(model.schema.sources, columns.T, strict=True):
        if len(sources) > 1 and tests.sum() > 1:
            raise ValueError(f"The model uses the time between {listed(sources)}. Give the two one price, as a tuple.")
    return tuple(names), columns, np.array(amounts)
