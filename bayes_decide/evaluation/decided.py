"""What a policy does on some trials, and from that to its figures with their intervals."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.amount_costs import ANY_NUMBER
from bayes_decide.core.bayes import common_level, least
from bayes_decide.core.class_prior import ClassPrior, draw_class_priors, read_class_prior
from bayes_decide.core.design import SamplingDesign, redesigned
from bayes_decide.core.labels import as_amounts, encode, label_array
from bayes_decide.core.loss import Loss, check_loss, is_free, loss_of_rows, loss_of_table
from bayes_decide.core.partitions import PartitionedTrials
from bayes_decide.core.rows import paired_index
from bayes_decide.core.scores import Scores, certain_scores
from bayes_decide.core.trials import Kind, Trials, realized_costs, tied_scores
from bayes_decide.core.types import Array, Codes, ColumnLike, Floats, Label, Labels, Mask, Table, Vector
from bayes_decide.decision.budget import uses_of
from bayes_decide.decision.capacity import Batch, CapacityRule, batches_of, stated_batch
from bayes_decide.decision.class_belief import ClassBelief
from bayes_decide.decision.cross_fitting import cross_fitted
from bayes_decide.decision.dealing import dealt_chances
from bayes_decide.decision.decide import action_chances, novel_diverted
from bayes_decide.decision.feedback import check_for_feedback
from bayes_decide.decision.policy import (
    Policy,
    check_takes_class_prior,
    class_prior_for,
    effective_rule,
    fitted_policy,
    is_plain,
)
from bayes_decide.decision.quantities import largest_constant, shared_numbers
from bayes_decide.decision.rule import action_places, action_probability, certain
from bayes_decide.evaluation.amounts import Realized
from bayes_decide.evaluation.feedback import DoublyRobust
from bayes_decide.evaluation.figures import Population, Summary
from bayes_decide.evaluation.mix import check_present, mix_weights
from bayes_decide.evaluation.partitioned import Tallies, reduce_trials
from bayes_decide.evaluation.resampling import COVERS_PARAMETERS, COVERS_SAMPLE, COVERS_SIMULATION, DRAWS
from bayes_decide.evaluation.tally import Cells, Outcomes, Tally
from bayes_decide.evaluation.unseen import Overshoots, PseudoRows, Reach, Tails

_MOST_CELL_DRAWS = 20_000_000
_FEWEST_DRAWS = 200

type Decisions = ColumnLike | xr.Dataset
"""One action a row, or the result of `decide`."""


@dataclass(frozen=True)
class DecidedTrials:
    """Some trials, and the actions that a policy takes on them."""

    trials: Trials
    scores: Scores
    """Those that it decides on: under its class prior, and tied again where leaving rows out parted equal rows."""
    policy: Policy
    """With its rule made."""
    chances: Table
    """The probability of each action, by (obs, action). If the action is any number, the one column holds that."""
    allowed: Mask
    """The actions that the policy's limits would let every row take."""
    against: Table | None = None
    """The chances under the decisions to compare with. Without them, the baseline is the best constant action."""
    constant: float | None = None
    """If the action is any number, the one that is the baseline in place of the best."""
    unseen: Overshoots | None = None
    """How far beyond the costs one more row is known to be able to lie."""
    ceiling: float = np.inf
    """The largest number that the policy's budgets would let every row have."""

    @classmethod
    def of(
        cls,
        trials: Trials,
        policy: Policy,
        decision: Decisions | None = None,
        batches: list[Batch] | None = None,
        judged_under: Policy | None = None,
    ) -> Self:
        """`decision` is what was really done. `batches` are those to spend a capacity in, in place of its own.

        The rows that compete for its places have the mix of states of the policy, or else of `judged_under`.
        """
        if decision is not None and not is_plain(policy):
            raise ValueError("decision= holds decisions already made, so it excludes rule=, capacity= and novel=.")
        check_loss(policy.loss, trials.states)
        if trials.log is not None:
            check_for_feedback(policy)
        policy = fitted_policy(policy, lambda: trials)
        rule, prior, actions = effective_rule(policy), class_prior_for(policy, trials), policy.loss.actions
        if prior is not None and prior.per_row:  # it cannot weigh the states, so a rule must not ignore it
            check_takes_class_prior(policy)
        scores = tied_scores(trials) if prior is None else tied_scores(trials).under(prior)
        allowed = np.ones(len(actions), dtype=bool)
        if decision is not None:
            chances = made_chances(decision, scores, actions)
        elif isinstance(rule, CapacityRule) and is_free(policy.loss):
            if (batches := batches or stated_batch(rule)) is None:
                _check_real_rows(trials)
            numbers = shared_numbers(rule, scores, batches, trials.weights if batches else None)[0]
            ceiling = largest_constant(rule, scores, numbers, batches or batches_of(rule, scores), trials.row_weight)
            return cls(trials, scores, policy, numbers[:, None], allowed, ceiling=ceiling)
        elif isinstance(rule, CapacityRule):
            chances, places = np.zeros((len(trials), len(actions))), action_places(rule, actions)
            mix = weighing(class_prior_for(judged_under or policy, trials), None)
            chances[:, places], batches = _within_limits(trials, scores, rule, mix, batches or stated_batch(rule))
            uses = np.average(uses_of(rule.budgets, rule.actions, scores.index, scores.data), 1, trials.row_weight)
            allowed[places] = np.all([batch.allows_all(uses) for batch in batches], axis=0)
        elif rule is not None and (refitted := cross_fitted(rule, trials, actions)) is not None:
            chances = novel_diverted(refitted, scores, policy)
        else:
            chances = action_chances(ClassBelief(scores, policy.loss), policy)
        return cls(trials, scores, policy, chances, allowed)

    @property
    def loss(self) -> Loss:
        return self.policy.loss

    @cached_property
    def belief(self) -> ClassBelief:
        return ClassBelief(self.scores, self.loss)

    @property
    def counts(self) -> Table:
        """The rows, or their weight, by (state, action)."""
        counts = np.zeros((len(self.trials.states), len(self.loss.actions)))
        np.add.at(counts, self.trials.codes, self.trials.row_weight[:, None] * self.chances)
        return counts

    @property
    def losses(self) -> Vector:
        """What each row loses."""
        if self.trials.log is not None:
            return np.asarray(np.vecdot(self.chances, self.estimated.for_decisions(self.chances).mean(axis=0)))
        if self.trials.amount is not None:
            return self._with_known_costs(None).losses
        return np.asarray(np.vecdot(self.chances, self.each_action()[0]))

    @property
    def expected_losses(self) -> Vector:
        """What the model expects each row to lose."""
        if not is_free(self.loss):
            return np.asarray(np.vecdot(self.chances, self.belief.expected_loss))
        assert self.scores.predictive is not None
        return self.scores.row_costs(self.loss).of_numbers(self.scores.predictive.table, self.chances[:, 0])

    @cached_property
    def estimated(self) -> DoublyRobust:
        """For feedback."""
        return DoublyRobust(self.trials, self.loss)

    def each_action(self) -> tuple[Table, Mask]:
        """By (obs, action), what each named action would have cost, and whether the rows and the model can tell."""
        if self.trials.log is not None:
            is_known = self.estimated.is_known & self.scores.action_costs(self.loss).is_known
            return self.estimated.costs.mean(axis=0), is_known
        if self.trials.amount is not None:
            costs, state = Realized(self.trials, self.loss).of_actions(), None
        else:
            costs, state = realized_costs(self.trials, self.loss)
        return costs.mean(axis=0)[slice(None) if state is None else state], np.ones(self.chances.shape, dtype=bool)

    def take(self, rows: Codes) -> Self:
        """Some of the rows. They were decided with the rest, and so shared any capacity with them."""
        trials, against = self.trials[rows], None if self.against is None else self.against[rows]
        policy = replace(self.policy, loss=loss_of_rows(self.loss, rows))
        return replace(
            self,
            trials=trials,
            scores=self.scores.take(rows),
            policy=policy,
            chances=self.chances[rows],
            against=against,
        )

    def reweighed(self, factors: dict[Label, float] | None) -> Self:
        """The same actions, with the weights of each state's rows multiplied by its factor."""
        if factors is None:
            return self
        by_row = np.array([factors[state] for state in self.trials.states])[self.trials.codes]
        trials = redesigned(self.trials, weights=self.trials.row_weight * by_row, are_counts=False)
        return replace(self, trials=trials)

    def figures(
        self, mix: ClassPrior | None, interval: float, rng: np.random.Generator, draws: int = DRAWS
    ) -> xr.Dataset:
        """The result of `risk`. `mix` weighs the states; with None they count as they occur."""
        if self.trials.log is not None:
            return self._of_feedback(interval, rng, draws)
        if self.trials.amount is not None:
            return self._of_amounts(interval, rng, draws)
        trials, outcomes = self.trials, Outcomes.of(self.trials, self.loss, self.chances, self.against)
        observed = outcomes.observed()
        baseline = _best_constant(observed, mix, trials.states, self.allowed)
        if self.against is not None:  # among the candidates for the baseline, it comes after the constant actions
            baseline = len(self.loss.actions)
        cells = Cells.where(observed.cells.as_table(observed.mass)[0])
        outcomes = replace(outcomes, cells=cells, candidates=np.array([baseline]))
        draws, pseudo = capped_draws(draws, len(cells.state)), None
        if trials.draw is not None:
            drawn = outcomes.by_parameters(trials.draw, draws, rng)
        else:
            drawn = outcomes.resampled(np.resize(rng.permutation(len(outcomes.costs)), draws), rng)
            # A bootstrap holds unseen outcomes impossible, so imagined rows with those outcomes widen its intervals.
            pseudo = PseudoRows.draw(
                Reach.of(self.scores, self.policy, self.chances), outcomes.unit_weight(), draws, rng
            )
            pseudo = pseudo.in_tails(Tails.of(outcomes), 0, rng, self.unseen)
        taken = outcomes.baseline_chances(baseline).any(axis=0)
        return _Tallied(observed, drawn, pseudo, mix, baseline, taken, trials.kind).figures(
            trials.states, self.loss.actions, interval, rng
        )

    def _of_amounts(self, interval: float, rng: np.random.Generator, draws: int) -> xr.Dataset:
        trials, constant = self.trials, self.constant if self.against is None else None
        if is_free(self.loss) and constant is None and self.against is None:
            constant = min(Realized(trials, self.loss).best_constant(), self.ceiling)
        result = _without_states(self._with_known_costs(constant).figures(None, interval, rng, draws))
        if is_free(self.loss):
            result = result.drop_dims("action").assign(
                rows=result["rows"].sum(), mean_action=np.average(self.chances[:, 0], weights=trials.weights)
            )
            result = result if self.against is not None else result.assign(baseline_action=constant)
        if trials.censored is not None:
            result["censored"] = np.average(trials.censored, weights=trials.row_weight)
            result.attrs["covers"] += "; and how far censored amounts went, which the model can only estimate"
        return result

    def _with_known_costs(self, constant: float | None) -> "DecidedTrials":
        """Rows of an amount, as rows of one state that each have their own costs.

        Among all numbers, only two matter to a row: the one that was chosen, and the baseline's.
        """
        trials, realized = self.trials, Realized(self.trials, self.loss)
        chances, allowed, against, actions = self.chances, self.allowed, self.against, self.loss.actions
        if is_free(self.loss):
            numbers = chances[:, 0], (chances if against is None else against)[:, 0] if constant is None else constant
            costs, actions = np.stack([realized.checked(side) for side in numbers], axis=-1), ("chosen", "baseline")
            chances, allowed, against = certain(np.zeros(len(trials), np.intp), 2), np.array([False, True]), None
        else:
            costs = realized.of_actions()
        return self._at_costs(costs, actions, chances, allowed, against)

    def _at_costs(
        self, costs: Floats, actions: Labels, chances: Table, allowed: Mask, against: Table | None
    ) -> "DecidedTrials":
        known = _of_one_state(self.trials.index, self.trials.kind, self.trials.design)
        return DecidedTrials(known, known.scores, Policy(loss_of_table(costs, actions)), chances, allowed, against)

    @cached_property
    def constants(self) -> Codes:
        """For feedback, by (obs, action), the action that stands for always choosing each."""
        return self.estimated.constants(self.losses, self.allowed)

    def _of_feedback(self, interval: float, rng: np.random.Generator, draws: int) -> xr.Dataset:
        """Each action is listed twice, as the policy's and as the baseline's, since the two may be costed apart."""
        estimated, actions, weights = self.estimated, self.loss.actions, self.trials.weights
        own, nothing = estimated.for_decisions(self.chances), np.zeros(self.chances.shape)
        chances, places = np.hstack([self.chances, nothing]), tuple(range(-len(actions), len(actions)))
        allowed = estimated.is_known.any(axis=0)
        allowed &= self.allowed | ~(self.allowed & allowed).any()

        def judged(against: Table | None) -> xr.Dataset:
            if against is None:
                other = np.take_along_axis(estimated.costs, self.constants[None], axis=2)
                best = least(np.where(allowed, np.average(other.mean(axis=0), 0, weights), np.inf))
                against = certain(self.constants[:, best], len(actions))
                known = self._at_costs(np.dstack([own, other]), places, chances, np.array(places) == best, None)
            else:
                costs = np.dstack([own, estimated.for_decisions(against)])
                known = self._at_costs(costs, places, chances, np.array(places) >= 0, np.hstack([nothing, against]))
            ours, theirs = (side * (not estimated.are_logged(side)) for side in (self.chances, against))
            unseen = Overshoots(*(estimated.unseen(side)[:, None, None] for side in (ours, theirs, theirs - ours)))
            return replace(known, unseen=unseen).figures(None, interval, rng, draws)

        result = _without_states(judged(self.against)).isel(action=slice(len(actions)))
        result = result.assign_coords(action=label_array(actions))
        if self.against is None:
            result["baseline_action"] = (), label_array(actions)[result["baseline_action"].values[None]].reshape(())
        past = judged(certain(estimated.taken, len(actions)))
        for ours, theirs in (("logged_risk", "baseline"), ("logged_saving", "saving")):
            result.update({ours + end: past[theirs + end] for end in ("", "_lower", "_upper", "_draws")})
        result["unsupported"] = "action", np.average(~estimated.is_known, axis=0, weights=weights)
        result["unjudged"] = np.average(estimated.unjudged(self.chances), weights=weights)
        result.attrs["covers"] += "; if nothing unrecorded drove both the past actions and the outcomes"
        return result


def _of_one_state(index: pd.Index, kind: Kind, design: SamplingDesign) -> Trials:
    return Trials(certain_scores(index), np.zeros(len(index), dtype=np.intp), kind, design)


def mean_cost_figures(costs: Vector, interval: float, rng: np.random.Generator) -> xr.Dataset:
    """The mean of independent costs, with its interval."""
    trials, only = _of_one_state(pd.RangeIndex(len(costs)), "held_out", SamplingDesign()), np.ones((len(costs), 1))
    policy = Policy(loss_of_table(costs[None, :, None], ("only",)))
    figures = DecidedTrials(trials, trials.scores, policy, only, np.ones(1, dtype=bool)).figures(None, interval, rng)
    return figures[["risk", "risk_lower", "risk_upper"]]


def priced_figures(
    trials: Trials, costs: Floats, ways: list[tuple[Codes, Vector]], interval: float, rng: np.random.Generator
) -> xr.Dataset:
    """The result of `risk` for one way to decide against another. Each is the rows' actions, and what they paid first.

    `costs` are by (scenario, obs, state, action).
    """
    actions = costs.shape[3]
    table = np.concatenate([costs + paid[:, None, None] for _, paid in ways], axis=3)
    own, other = (certain(action + place * actions, 2 * actions) for place, (action, _) in enumerate(ways))
    policy = Policy(loss_of_table(table, tuple(range(2 * actions)), trials.states))
    decided = DecidedTrials(trials, trials.scores, policy, own, np.ones(2 * actions, dtype=bool), other)
    result = decided.figures(None, interval, rng)
    return result[[name for name in map(str, result) if name.split("_")[0] in ("risk", "baseline", "saving")]]


def _without_states(result: xr.Dataset) -> xr.Dataset:
    result = result.drop_dims("state").assign(rows=result["rows"].sum("state"))
    del result.attrs["states_weighted_by"]
    return result


def _within_limits(
    trials: Trials, scores: Scores, rule: CapacityRule, mix: ClassPrior | None, batches: list[Batch] | None
) -> tuple[Table, list[Batch]]:
    """The chances of the rule's own actions, and the batches that they were given in."""
    if batches is None:
        _check_real_rows(trials)
        real = np.flatnonzero(trials.row_weight)
        real_scores = scores if trials.weights is None else scores.take(real)
        batches = batches_of(rule, real_scores)
        if mix is None:  # these very rows compete
            chances = certain(np.zeros(len(trials), np.intp), len(rule.actions))
            chances[real] = action_probability(rule, real_scores, rule.actions)
            return chances, batches
    weight = trials.row_weight if mix is None else mix_weights(mix, trials.codes, trials.row_weight)
    return dealt_chances(rule, scores, SamplingDesign(weight, trials.groups), batches), batches


def _check_real_rows(trials: Trials) -> None:
    if trials.weights is not None and not trials.design.undoes_copies:
        raise ValueError(
            "A capacity counts real rows, as does a budget, and these have weights. Say how many rows it is for, with "
            "batch= (--batch); or use held-out or leave-one-out trials without weights."
        )


def row_losses(trials: Trials, policy: Policy, batches: list[Batch] | None = None) -> Vector:
    """What each row loses under the policy."""
    if not is_plain(policy) or policy.class_prior is not None or trials.amount is not None or trials.log:
        return DecidedTrials.of(trials, policy, batches=batches).losses
    # With many actions, a table of chances would be far larger than the answer.
    belief = ClassBelief(tied_scores(trials), policy.loss)
    return np.asarray(belief.costs[np.arange(len(belief.costs)), trials.codes, belief.best])


def made_chances(decision: Decisions, scores: Scores, actions: Labels, name: str = "decision") -> Table:
    """Decisions that were already made, as action probabilities."""
    column = decision["decision"] if isinstance(decision, xr.Dataset) else decision
    paired_index(name, column, scores.index, len(scores.index))
    if actions == ANY_NUMBER:
        return as_amounts(column, name)[:, None]
    return certain(encode(column, actions, name, "action"), len(actions))


def partitioned_figures(
    trials: PartitionedTrials, policy: Policy, interval: float, draws: int, rng: np.random.Generator
) -> xr.Dataset:
    """The result of `risk`, from a sum over Dask partitions."""
    states, actions = trials.states, policy.loss.actions
    prior = None if policy.class_prior is None else read_class_prior(policy.class_prior, states)
    draws = capped_draws(draws, len(states) * len(actions))
    scenario = rng.integers(2**31, size=draws)  # shared, as one version of the costs holds in every partition
    sums = reduce_trials(trials, _partition_tallies, policy, scenario, int(rng.integers(2**32)))
    mix = weighing(prior, None)
    baseline = _best_constant(sums.observed, mix, states, np.ones(len(actions), dtype=bool))
    pseudo = PseudoRows.draw(sums.reach, np.sign(sums.observed.total[0]), draws, rng)
    pseudo, taken = pseudo.in_tails(sums.tails, baseline, rng), np.arange(len(actions)) == baseline
    tallied = _Tallied(sums.observed, sums.drawn.against(baseline), pseudo, mix, baseline, taken, "held_out")
    return tallied.figures(states, actions, interval, rng)


def _partition_tallies(part: Trials, place: int, policy: Policy, scenario: Codes, seed: int) -> Tallies:
    decided = DecidedTrials.of(part, policy)
    outcomes = Outcomes.of(part, policy.loss, decided.chances)
    drawn = outcomes.resampled(scenario, np.random.default_rng([seed, place]))
    return Tallies(outcomes.observed(), drawn, Reach.of(decided.scores, policy, decided.chances), Tails.of(outcomes))


def capped_draws(draws: int, cells: int) -> int:
    return min(draws, max(_MOST_CELL_DRAWS // cells, _FEWEST_DRAWS))


def weighing(given: ClassPrior | None, default: ClassPrior | None) -> ClassPrior | None:
    """The class prior that weighs the states. One for each row changes decisions, and cannot weigh states."""
    return default if given is None or given.per_row else given


def _best_constant(observed: Tally, mix: ClassPrior | None, states: Labels, allowed: Mask) -> int:
    """The best constant action, among those `allowed` if any is."""
    shares = observed.shares[0] if mix is None else mix.overall
    check_present(states, shares, observed.total[0] > 0)
    costs = observed.per_state_row().constant[0, :, : len(allowed)]
    constant = shares @ (costs - common_level(costs[shares > 0]))
    return int(least(np.where(allowed | ~allowed.any(), constant, np.inf)))


@dataclass(frozen=True)
class _Tallied:
    """What a policy did, as observed (in every cell, and against every candidate for the baseline) and as resampled."""

    observed: Tally
    drawn: Tally
    pseudo: PseudoRows | None
    mix: ClassPrior | None
    baseline: int
    """Its place among the candidates."""
    baseline_actions: Mask
    kind: Kind

    def figures(self, states: Labels, actions: Labels, interval: float, rng: np.random.Generator) -> xr.Dataset:
        observed, mix, baseline = self.observed, self.mix, self.baseline
        summary = Summary(
            Population(observed.against(baseline), None if mix is None else mix.overall[None]),
            Population(self.drawn, None if mix is None else draw_class_priors(mix, len(self.drawn.mass), rng)),
            self.pseudo,
            observed.per_state_row().constant[0, :, : len(actions)],
            interval,
        )
        variables: dict[str, tuple[tuple[str, ...], Array]] = {}
        figures = summary.figures(states, actions, self.baseline_actions, rng)
        for name, (dims, estimate, (lower, upper), draws) in figures.items():
            variables |= {name: (dims, estimate), f"{name}_lower": (dims, lower), f"{name}_upper": (dims, upper)}
            variables[f"{name}_draws"] = ("draw", *dims), draws
        if baseline < len(actions):
            variables["baseline_action"] = (), label_array(actions)[baseline : baseline + 1].reshape(())
        variables["rows"] = ("state", "action"), observed.cells.as_table(observed.mass)[0]
        of_rows = COVERS_SIMULATION if self.kind == "predictive" else COVERS_SAMPLE
        weights = "the mix of states in the trials" if mix is None else f"the class prior ({mix.source})"
        attrs = {
            "trials": self.kind,
            "interval": interval,
            "covers": COVERS_PARAMETERS if self.pseudo is None else of_rows,
            "states_weighted_by": weights,
        }
        return xr.Dataset(variables, {"state": label_array(states), "action": label_array(actions)}, attrs)
