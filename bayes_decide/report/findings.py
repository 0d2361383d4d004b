"""The figures behind a report, shared by the HTML page and the command line."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.bayes import TIE, bayes_action
from bayes_decide.core.class_prior import ClassPrior
from bayes_decide.core.loss import Loss, cost_matrix, varies_by_row
from bayes_decide.core.notices import notify, recorded_notices
from bayes_decide.core.trials import Trials, check_trials
from bayes_decide.core.types import Label, Vector
from bayes_decide.decision.minimax import FittedRule, minimax
from bayes_decide.decision.regions import find_regions
from bayes_decide.decision.rule import certain
from bayes_decide.decision.simple_rules import most_probable_rule
from bayes_decide.estimators.classifier import BayesClassifier
from bayes_decide.evaluation.mix import as_population
from bayes_decide.evaluation.risk import risk
from bayes_decide.evaluation.roc import Roc, roc
from bayes_decide.report.numbers import percent

_ROWS = {
    "loo": "training cases, each judged by a model that had not seen it",
    "held_out": "held-out cases",
    "predictive": "simulated cases",
    "training": "training cases",
}


@dataclass(frozen=True)
class Findings:
    trials: Trials
    loss: Loss
    class_prior: ClassPrior | None = None
    """Weighs the states, where the trials' own mix is not the one to expect."""
    decision: pd.Series | None = None
    """The decisions that were really made, if they are known."""
    notices: tuple[str, ...] = ()
    """Those that were given while the trials were made."""

    @cached_property
    def risk(self) -> xr.Dataset:
        return risk(self.trials, self.loss, class_prior=self.class_prior)

    @cached_property
    def most_probable(self) -> xr.Dataset:
        return risk(self.trials, self.loss, class_prior=self.class_prior, rule=most_probable_rule(self.loss))

    @cached_property
    def made(self) -> xr.Dataset | None:
        if self.decision is None:
            return None
        return risk(self.trials, self.loss, class_prior=self.class_prior, decision=self.decision)

    @cached_property
    def weighted_trials(self) -> Trials:
        """The trials, under the mix of states to expect."""
        return self.trials if self.class_prior is None else as_population(self.trials, self.class_prior)

    @property
    def complete(self) -> bool:
        """Whether every state has rows, as the curves need."""
        return bool(self.trials.state_weight.all())

    @cached_property
    def minimax(self) -> FittedRule | None:
        return minimax(self.trials, self.loss) if self.complete else None

    @cached_property
    def focus(self) -> Label:
        """The state that curves are drawn for, and always named: the one where the action matters most."""
        costs = self.trials.scores.costs(self.loss).mean(axis=(0, 1))
        return self.trials.states[int(np.lexsort((self.trials.state_weight, -np.ptp(costs, axis=1)))[0])]

    @cached_property
    def curves(self) -> list[Roc]:
        """One for two states; otherwise each against the rest, the weakest first."""
        states = [self.focus] if len(self.trials.states) == 2 else self.trials.states
        present = dict(zip(self.trials.states, self.trials.state_weight, strict=True))
        curves = [roc(self.trials, positive=s) for s in states if 0 < present[s] < self.trials.state_weight.sum()]
        return sorted(curves, key=lambda curve: curve.auc)

    @property
    def basis(self) -> str:
        return f"{len(self.trials):,} {_ROWS[self.trials.kind]}"

    @property
    def verdict(self) -> str:
        """Against the best constant action: "better", "unclear" or "no better"."""
        if self.risk.saving <= TIE * abs(self.risk.baseline):
            return "no better"
        return "better" if self.risk.saving_lower > 0 else "unclear"

    def policy(self) -> list[str]:
        """The Bayes rule in words."""
        if len(self.trials.states) > 2 or varies_by_row(self.loss):
            own = ", using that case's own costs" if varies_by_row(self.loss) else ""
            return [f"For each case, take the action whose cost, averaged over what the case might be, is lowest{own}."]
        costs = cost_matrix(self.loss, (next(s for s in self.trials.states if s != self.focus), self.focus))[None]
        regions = find_regions(
            lambda p: certain(bayes_action(np.column_stack([1 - p, p]), costs), costs.shape[2]),
            np.array([1e-15, 1 - 1e-15]),
            False,
        )
        return [
            f"Choose “{self.loss.actions[action]}” when the probability of “{self.focus}” is {span}."
            for action, span in zip(regions.chances.argmax(axis=1), _spans(regions.edges), strict=True)
        ]

    def policies(self) -> pd.DataFrame:
        """The mean cost of the policy and of its rivals, with 90% intervals."""
        rows = {
            "Least expected cost": (self.risk, "risk"),
            "Act on the most probable class": (self.most_probable, "risk"),
            f"Always “{self.risk.baseline_action.item()}”": (self.risk, "baseline"),
        }
        if self.made is not None:
            rows["The decisions in the file"] = (self.made, "risk")
        figures = {
            label: [own[f"{name}{end}"].item() for end in ("", "_lower", "_upper")]
            for label, (own, name) in rows.items()
        }
        return pd.DataFrame.from_dict(figures, orient="index", columns=["risk", "lower", "upper"])

    def to_json(self) -> dict[str, Any]:
        figures = [f"{name}{end}" for name in ("risk", "saving") for end in ("", "_lower", "_upper")]
        figures += ["baseline", "baseline_action"]
        return {
            "rows": len(self.trials),
            "trials": self.trials.kind,
            **{name: self.risk[name].item() for name in figures},
            "most_probable_risk": self.most_probable.risk.item(),
            **({} if self.made is None else {"decision_risk": self.made.risk.item()}),
            "verdict": self.verdict,
            "auc": {str(curve.positive): curve.auc for curve in self.curves},
        }


def _spans(edges: Vector) -> list[str]:
    """The stretches into which the edges cut the probabilities, in words."""
    if not (ends := [percent(edge) for edge in edges]):
        return ["anything"]
    return [f"below {ends[0]}", *(f"between {a} and {b}" for a, b in itertools.pairwise(ends)), f"above {ends[-1]}"]


def findings_of(source: BayesClassifier | Trials, loss: Loss | None, test: Any = None) -> Findings:
    """Of any trials; or of a classifier, by leave-one-out or on `test`, which may be a function that reads it."""
    if not isinstance(source, BayesClassifier):
        check_trials(source)
        return Findings(source, Loss.zero_one(source.states) if loss is None else loss)
    with recorded_notices() as notices:
        made = test() if callable(test) else test
        trials = source.loo_trials() if made is None else made if isinstance(made, Trials) else source.trials(*made)
    for message in notices:
        notify(message)
    # A stated class prior says that the rows' own mix is not the one to expect.
    stated = source.class_prior is not None and not (
        isinstance(source.class_prior, str) and source.class_prior == "empirical"
    )
    return Findings(trials, source._loss(loss), source.class_prior_ if stated else None, notices=tuple(notices))
