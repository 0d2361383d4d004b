"""From what a policy did on some trials to its figures, with their intervals."""

from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
import xarray as xr

from bayes_decide.core.bayes import bayes_action, common_level, least
from bayes_decide.core.class_prior import ClassPrior, draw_class_priors
from bayes_decide.core.labels import encode, label_array
from bayes_decide.core.loss import Loss
from bayes_decide.core.partitions import PartitionedTrials
from bayes_decide.core.rows import paired_index
from bayes_decide.core.scores import Scores
from bayes_decide.core.trials import Kind, Trials, tied_scores
from bayes_decide.core.types import Array, Codes, ColumnLike, Floats, Label, Labels, Mask, Table
from bayes_decide.decision.cross_fitting import cross_fitted
from bayes_decide.decision.rule import (
    Rule,
    action_probability,
    allows_always,
    certain,
    check_takes_class_prior,
    is_rowwise,
)
from bayes_decide.evaluation.figures import Population, Summary
from bayes_decide.evaluation.mix import check_present
from bayes_decide.evaluation.partitioned import Tallies, reduce_trials
from bayes_decide.evaluation.resampling import COVERS_PARAMETERS, COVERS_SAMPLE, COVERS_SIMULATION
from bayes_decide.evaluation.tails import Tails
from bayes_decide.evaluation.tally import Cells, Outcomes, Tally
from bayes_decide.evaluation.unseen import PseudoRows, Reach

_MOST_CELL_DRAWS = 20_000_000
_FEWEST_DRAWS = 200

type Decisions = ColumnLike | xr.Dataset
"""One action a row, or the result of `decide`."""


@dataclass(frozen=True)
class Tallied:
    """What a policy did, as observed (in every cell, and against every constant action) and as resampled."""

    observed: Tally
    drawn: Tally
    pseudo: PseudoRows | None
    mix: ClassPrior | None
    """It weighs the states, if their own counts do not."""
    baseline: int
    kind: Kind


@dataclass(frozen=True)
class Conduct:
    """The actions that a policy takes on some trials, and what each would cost."""

    trials: Trials
    scores: Scores
    """Those that it decides on."""
    loss: Loss
    rule: Rule | None
    costs: Floats
    """By (scenario, obs, state, action)."""
    chances: Table
    """The probability of each action, by (obs, action)."""
    allowed: Mask
    """The actions that the policy's limits would let every row take."""

    @classmethod
    def of(
        cls, trials: Trials, loss: Loss, prior: ClassPrior | None, rule: Rule | None, decision: Decisions | None = None
    ) -> Self:
        if decision is None and not is_rowwise(rule) and trials.weights is not None and not trials.weights_undo_copies:
            raise ValueError("A capacity counts real rows. Use held-out or leave-one-out trials, without weights.")
        if prior is not None and prior.per_row:  # it weighs nothing, so it must move the rule
            check_takes_class_prior(rule, prior)
        scores = tied_scores(trials) if prior is None else tied_scores(trials).under(prior)
        costs = scores.costs(loss)
        allowed = np.array([allows_always(rule, action, trials.scores) for action in loss.actions])
        if decision is None and trials.weights_undo_copies and not is_rowwise(rule):
            chances, real = (
                certain(np.zeros(len(trials), np.intp), len(loss.actions)),
                np.flatnonzero(trials.row_weight),
            )
            chances[real] = action_probability(cast(Rule, rule), scores.take(real), loss.actions)
        elif decision is None:
            chances = rule_chances(rule, scores, costs, loss.actions)
            if (refitted := cross_fitted(rule, trials, loss.actions)) is not None:
                chances = refitted
        elif rule is None:
            chances = made_chances(decision, scores, loss.actions)
        else:
            raise ValueError("decision= holds decisions already made, so it excludes rule= and capacity=.")
        return cls(trials, scores, loss, rule, costs, chances, allowed)

    def take(self, rows: Codes) -> Self:
        """What it does on some of the rows. They were decided with the rest, and so shared any capacity with them."""
        costs = self.costs[:, rows] if self.costs.shape[1] > 1 else self.costs
        scores, chances = self.scores.take(rows), self.chances[rows]
        return replace(self, trials=self.trials[rows], scores=scores, costs=costs, chances=chances)

    def reweighed(self, factors: dict[Label, float] | None) -> Self:
        """The same actions, with the weights of each state's rows multiplied by its factor."""
        if factors is None:
            return self
        by_row = np.array([factors[state] for state in self.trials.states])[self.trials.codes]
        trials = replace(self.trials, weights=self.trials.row_weight * by_row, weights_are_counts=False)
        return replace(self, trials=trials)

    @property
    def counts(self) -> Table:
        """The rows, or their weight, by (state, action)."""
        counts = np.zeros((len(self.trials.states), len(self.loss.actions)))
        np.add.at(counts, self.trials.codes, self.trials.row_weight[:, None] * self.chances)
        return counts

    @property
    def reach(self) -> Reach:
        return Reach.of(self.scores, self.costs, self.chances, self.rule, self.loss.actions)

    def tally(self, mix: ClassPrior | None, draws: int, rng: np.random.Generator) -> Tallied:
        """`mix` weighs the states, if their own counts are not to."""
        trials, outcomes = self.trials, Outcomes.of(self.trials, self.chances, self.costs)
        observed = outcomes.observed()
        baseline = _baseline(observed, mix, trials.states, self.allowed)
        cells = Cells.where(observed.cells.as_table(observed.mass)[0])
        outcomes, draws = (
            replace(outcomes, cells=cells, candidates=np.array([baseline])),
            affordable(draws, len(cells.state)),
        )
        if trials.draw is not None:
            return Tallied(observed, outcomes.by_parameters(trials.draw, draws, rng), None, mix, baseline, trials.kind)
        drawn = outcomes.resampled(np.resize(rng.permutation(len(outcomes.costs)), draws), rng)
        pseudo = PseudoRows.draw(self.reach, outcomes.unit_weight(), draws, rng).in_tails(Tails.of(outcomes), 0, rng)
        return Tallied(observed, drawn, pseudo, mix, baseline, trials.kind)


def tally_partitions(
    trials: PartitionedTrials,
    loss: Loss,
    prior: ClassPrior | None,
    rule: Rule | None,
    draws: int,
    rng: np.random.Generator,
) -> Tallied:
    draws = affordable(draws, len(trials.states) * len(loss.actions))
    scenario = rng.integers(2**31, size=draws)  # shared, as one version of the costs holds in every partition
    sums = reduce_trials(trials, _partition_tallies, loss, prior, rule, scenario, int(rng.integers(2**32)))
    mix = weighing(prior, None)
    baseline = _baseline(sums.observed, mix, trials.states, np.ones(len(loss.actions), dtype=bool))
    pseudo = PseudoRows.draw(sums.reach, np.sign(sums.observed.total[0]), draws, rng).in_tails(
        sums.tails, baseline, rng
    )
    return Tallied(sums.observed, sums.drawn.against(baseline), pseudo, mix, baseline, "held_out")


def _partition_tallies(
    part: Trials, place: int, loss: Loss, prior: ClassPrior | None, rule: Rule | None, scenario: Codes, seed: int
) -> Tallies:
    conduct = Conduct.of(part, loss, prior, rule)
    outcomes, reach = Outcomes.of(part, conduct.chances, conduct.costs), conduct.reach
    drawn = outcomes.resampled(scenario, np.random.default_rng([seed, place]))
    return Tallies(outcomes.observed(), drawn, reach, Tails.of(outcomes))


def affordable(draws: int, cells: int) -> int:
    return min(draws, max(_MOST_CELL_DRAWS // cells, _FEWEST_DRAWS))


def weighing(given: ClassPrior | None, default: ClassPrior | None) -> ClassPrior | None:
    """The class prior that weighs the states. One for each row sets the rule, and weighs nothing."""
    return default if given is None or given.per_row else given


def _baseline(observed: Tally, mix: ClassPrior | None, states: Labels, allowed: Mask) -> int:
    """The best constant action, among those `allowed` if any is."""
    shares = observed.shares[0] if mix is None else mix.overall
    check_present(states, shares, observed.total[0] > 0)
    costs = observed.per_state_row().constant[0]
    constant = shares @ (costs - common_level(costs[shares > 0]))
    return int(least(np.where(allowed | ~allowed.any(), constant, np.inf)))


def figures(tallied: Tallied, states: Labels, loss: Loss, interval: float, rng: np.random.Generator) -> xr.Dataset:
    observed, mix, baseline = tallied.observed, tallied.mix, tallied.baseline
    summary = Summary(
        Population(observed.against(baseline), None if mix is None else mix.overall[None]),
        Population(tallied.drawn, None if mix is None else draw_class_priors(mix, len(tallied.drawn.mass), rng)),
        tallied.pseudo,
        observed.per_state_row().constant[0],
        interval,
    )
    variables: dict[str, tuple[tuple[str, ...], Array]] = {}
    for name, (dims, estimate, (lower, upper), draws) in summary.figures(states, loss.actions, baseline, rng).items():
        variables |= {name: (dims, estimate), f"{name}_lower": (dims, lower), f"{name}_upper": (dims, upper)}
        variables[f"{name}_draws"] = ("draw", *dims), draws
    variables["baseline_action"] = (), label_array(loss.actions)[baseline : baseline + 1].reshape(())
    variables["rows"] = ("state", "action"), observed.cells.as_table(observed.mass)[0]
    of_rows = COVERS_SIMULATION if tallied.kind == "predictive" else COVERS_SAMPLE
    attrs = {
        "trials": tallied.kind,
        "interval": interval,
        "covers": COVERS_PARAMETERS if tallied.pseudo is None else of_rows,
        "states_weighted_by": "the mix of states in the trials" if mix is None else f"the class prior ({mix.source})",
    }
    return xr.Dataset(variables, {"state": label_array(states), "action": label_array(loss.actions)}, attrs)


def rule_chances(rule: Rule | None, scores: Scores, costs: Floats, actions: Labels) -> Table:
    """Each row's action probabilities. With no rule, the action is that of least expected loss at the `costs`."""
    if rule is None:
        return certain(bayes_action(scores.probability(), costs.mean(axis=0)), len(actions))
    return action_probability(rule, scores, actions)


def made_chances(decision: Decisions, scores: Scores, actions: Labels) -> Table:
    """Decisions that were already made, as action probabilities."""
    column = decision["decision"] if isinstance(decision, xr.Dataset) else decision
    paired_index("decision", column, scores.index, len(scores.index))
    return certain(encode(column, actions, "decision", "action"), len(actions))
