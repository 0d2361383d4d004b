"""Fitted models side by side."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeGuard, cast

import numpy as np
import pandas as pd

from bayes_decide.core.class_prior import ClassPriorLike
from bayes_decide.core.labels import ByLabel
from bayes_decide.core.notices import NotSupportedError, check_choice
from bayes_decide.core.progress import counted, shows_progress
from bayes_decide.core.psis import pareto_doubt
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Codes, Label, Table, Vector
from bayes_decide.decision.policy import LossLike, Policy, as_policy
from bayes_decide.evaluation.decided import row_losses
from bayes_decide.evaluation.mix import as_population, stratified_terms, warn_if_other_shares, weighted_terms
from bayes_decide.evaluation.resampling import DRAWS, change_after_choice, sampling_units, standard_error
from bayes_decide.fitted import criteria
from bayes_decide.fitted.criteria import Fitted, check_whole_fit, pointwise_loo
from bayes_decide.fitted.decisions import left_out_for, with_novelty
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.regression import FittedRegression, RegressionLoss, regression_policy
from bayes_decide.fitted.same_rows import (
    Entry,
    check_same_rows,
    has_densities,
    on_same_cases,
    shared_groups,
    table_of,
    total_weight,
)
from bayes_decide.fitted.scores import loo_trials, training_trials
from bayes_decide.models.queries.shape import atoms

type AnyLoss = LossLike | RegressionLoss
_HIGHEST_K = 0.7
"""Trials do not record their number of draws, so their Pareto k is held to the limit for any number."""
_LARGER_IS_BETTER = ("loo", "loo_joint", "log_evidence")
_OF_THE_FIT: dict[str, Callable[[Fitted], float]] = {
    "bic": criteria.bic,
    "aic": criteria.aic,
    "log_evidence": criteria.log_evidence,
    "description_length": criteria.description_length,
}
USUAL_FIGURES = ("bic", "aic", "log_evidence")
_OF_DENSITIES = ("loo_joint", *_OF_THE_FIT)
_MATERIAL = 0.25
"""The optimism of the winner's figure that gets a note, in standard errors of that figure."""


@dataclass
class _Line:
    """One model's row of the table."""

    figures: dict[str, float] = field(default_factory=dict)
    by_row: dict[str, Vector] = field(default_factory=dict)
    """For a figure that adds up over rows, one term for each row. Their mean is the figure."""
    reasons: dict[str, list[str]] = field(default_factory=dict)
    """From each reason to the figures that it leaves blank or doubtful."""

    def add(self, name: str, compute: Callable[[], float | Vector]) -> None:
        """Compute and record a figure. If the model does not support it, record NaN and the reason."""
        try:
            value = compute()
        except NotSupportedError as error:
            self.figures[name] = np.nan
            self.reasons.setdefault(error.reason.removesuffix("."), []).append(name)
            return
        self.figures[name] = float(np.mean(value))
        if isinstance(value, np.ndarray):
            self.by_row[name] = value

    def blank(self, names: list[str], reason: str) -> None:
        self.figures |= dict.fromkeys(names, np.nan)
        self.reasons[reason] = names


@dataclass(frozen=True)
class Comparison:
    """The table of `compare`, with its notes in a form that code can read."""

    table: pd.DataFrame
    reasons: dict[Label, dict[str, list[str]]]
    """For each model, what its `note` says: from each reason to the figures that it affects."""


@shows_progress("Comparing")
def compare_fitted(
    models: ByLabel[Entry],
    criterion: str,
    loss: AnyLoss | None,
    class_prior: ClassPriorLike | None,
    further: Iterable[str],
) -> Comparison:
    """The table of `compare`, with only these `further` figures beside the leave-one-out ones."""
    policies = _policies(models, loss, class_prior, criterion)
    models, ungrouped = on_same_cases(models)
    check_same_rows(models)
    wanted = [criterion, *further]
    lines = {
        name: _line_of_trials(model, policies.get(name), wanted, total_weight(models))
        if isinstance(model, Trials)
        else _line(model, policies.get(name, loss), wanted, total_weight(models))
        for name, model in counted(models.items(), "model")
    }
    _blank_if_columns_differ(models, lines)
    if len({model.curve.has_masses for model in models.values() if isinstance(model, FittedRegression)}) > 1:
        for line in lines.values():
            line.blank(["loo"], "only some give common amounts a probability, so compare by criterion='loo_risk'")
    for name in ungrouped:
        why = "far too good if its folds split rows that belong together, so make them by loo_trials().groups"
        lines[name].reasons[why] = [figure for figure in ("loo", "loo_risk") if figure in lines[name].figures]
    for name, line in lines.items():
        if line.figures["loo"] == -np.inf and not has_densities(models[name]):
            line.reasons["a row's true state got no probability, which calibration would mend"] = ["loo"]
    table = pd.DataFrame(
        [line.figures for line in lines.values()], pd.Index(list(lines), name="model", tupleize_cols=False)
    )
    for name in wanted:
        check_choice("criterion", name, list(table.columns))
    if table[criterion].isna().all():
        why = next(why for why, names in next(iter(lines.values())).reasons.items() if criterion in names)
        raise NotSupportedError(f"No model has a {criterion}: {why}.", "Use another criterion.")
    table = table.sort_values(criterion, ascending=criterion not in _LARGER_IS_BETTER, kind="stable")
    table = _with_differences(table, lines, criterion, shared_groups(models))
    _add_after_choice(table, lines, criterion, shared_groups(models))
    table["note"] = [
        "; ".join(f"{', '.join(names)}: {why}" for why, names in lines[name].reasons.items()) for name in table.index
    ]
    table.attrs["criterion"] = criterion
    return Comparison(table, {name: lines[name].reasons for name in table.index})


def _has_states(model: Entry) -> TypeGuard[FittedModel]:
    return isinstance(model, FittedModel) and len(model.states) > 1


def _policies(
    models: ByLabel[Entry], loss: AnyLoss | None, class_prior: ClassPriorLike | None, criterion: str
) -> dict[Label, Policy]:
    """The policy of each classifier's risks, all with one loss and one class prior. Empty if there are no risks."""
    judged = {name: model for name, model in models.items() if _has_states(model) or isinstance(model, Trials)}
    if not judged:
        if class_prior is not None or (loss is not None and isinstance(next(iter(models.values())), FittedModel)):
            raise ValueError("class_prior= applies to classifiers, and loss= to them and to regressors. Drop it.")
        return {}
    fitted = {name: model for name, model in judged.items() if isinstance(model, FittedModel)}
    if loss is None and len({model.loss for model in fitted.values()}) > 1:
        raise ValueError("The classifiers have different losses, so their risks would not compare. Give one as loss=.")
    own = {name: model.policy_option for name, model in fitted.items()}
    first, states = next(iter(own.values()), None), next(iter(judged.values())).states
    if loss is None and first is None and class_prior is None and not criterion.endswith("risk"):
        return {}
    given = cast(LossLike | None, loss)  # the policy checks it
    policies = {name: as_policy(given, own.get(name, first), states, class_prior=class_prior) for name in judged}
    if len({repr(policy.class_prior) for policy in policies.values()}) > 1:
        raise ValueError("The policies expect different mixes of states, so they would not compare. Give class_prior=.")
    return policies


def _terms(trials: Trials, class_prior: ClassPriorLike | None, by_row: Callable[[Trials], Vector]) -> Vector:
    """One term for each row, whose plain mean is the mean of `by_row` with the states weighed by the class prior."""
    population = as_population(trials, class_prior)
    if class_prior is None or population.weights is None:
        return weighted_terms(by_row(population), trials.weights, trials.design.cases)
    return stratified_terms(by_row(population), trials.codes, population.weights, trials.design.cases)


def _loss_terms(trials: Trials, policy: Policy) -> Vector:
    return _terms(trials, policy.class_prior, lambda _: row_losses(trials, policy))


def _log_scores(trials: Trials) -> Vector:
    return trials.scores.log_probability()[np.arange(len(trials)), trials.codes]


def _log_score_terms(model: FittedModel, class_prior: ClassPriorLike | None) -> Vector:
    """The leave-one-out log score of the state under a class prior, as one term for each row.

    The rows are reweighted, as the plain score would favor a model that overrates an oversampled state.
    """
    check_whole_fit(model)
    return _terms(loo_trials(model), class_prior, _log_scores)


def _line_of_trials(trials: Trials, policy: Policy | None, wanted: list[str], rows: float) -> _Line:
    """The figures that scores of unseen rows can give. The others need the model itself."""

    def calibrated() -> Trials:
        if not trials.scores.calibrated:
            raise NotSupportedError("Raw scores are not probabilities: use bd.calibrate(trials).trials.")
        return trials

    line = _Line()
    if trials.log is not None:
        line.figures["loo"] = np.nan
    elif trials.amount is None:
        line.add("loo", lambda: rows * _terms(calibrated(), policy and policy.class_prior, _log_scores))
    else:
        line.blank(["loo"], "trials of an amount have no log score, so compare them by criterion='loo_risk'")
    if policy is not None:
        line.add("loo_risk", lambda: _loss_terms(calibrated(), policy))
    if trials.pareto_k is not None and (doubtful := np.count_nonzero(~(trials.pareto_k <= _HIGHEST_K))):
        line.reasons[f"unreliable for {doubtful} of {len(trials)} rows (Pareto k)"] = list(line.figures)
    lacking = ["empirical_risk"] * (policy is not None) + [
        "loo_joint",
        *(name for name in _OF_THE_FIT if name in wanted),
    ]
    if trials.log is None:
        line.blank(lacking, "trials hold only the scores of unseen rows")
    return line


def _loo_terms(model: Fitted, target: str) -> Vector:
    pointwise, rows = pointwise_loo(model, target), table_of(model)
    return weighted_terms(model.for_table(pointwise), rows.weight, rows.design.cases)


def _line(model: Fitted, loss: AnyLoss | None, wanted: list[str], rows: float) -> _Line:
    """Compute one model's figures."""
    line, class_prior = _Line(), loss.class_prior if isinstance(loss, Policy) else None
    # A line averages its terms, and log scores are reported as sums, so their terms are multiplied by `rows`.
    if _has_states(model) and class_prior is not None:
        line.add("loo", lambda: rows * _log_score_terms(model, class_prior))
    else:
        line.add("loo", lambda: rows * _loo_terms(model, "state"))
    if isinstance(model, FittedRegression):
        line.add("rms_error", model.training_rms_error)
        line.add("loo_rms_error", model.loo_rms_error)
        if loss is not None:
            given = loss
            line.add("loo_risk", lambda: _loss_terms(loo_trials(model.model), regression_policy(given)))
            line.add("empirical_risk", lambda: _loss_terms(training_trials(model.model), regression_policy(given)))
        if "srm" in wanted:
            line.add("srm", functools.partial(model.curve.structural_risk, model.training))
    elif _has_states(model):
        if isinstance(policy := loss, Policy):
            line.add("loo_risk", lambda: _loss_terms(left_out_for(model, policy), policy))
            line.add("empirical_risk", lambda: _loss_terms(with_novelty(training_trials(model), model, policy), policy))
        elif rows:
            warn_if_other_shares(model.class_prior, model.rows.all_counts, rows)
        line.add("loo_joint", lambda: rows * _loo_terms(model, "joint"))
    for name, figure in _OF_THE_FIT.items():
        if name in wanted:
            line.add(name, functools.partial(figure, model))
    left_out = None if np.isnan(line.figures["loo"]) else model.left_out()
    if left_out is not None and (doubt := pareto_doubt(left_out.pareto_k, left_out.draws)):
        line.reasons[f"unreliable for {doubt}"] = [
            name for name, figure in line.figures.items() if name.startswith("loo") and not np.isnan(figure)
        ]
    return line


def _blank_if_columns_differ(models: ByLabel[Entry], lines: dict[Label, _Line]) -> None:
    """Blank the figures that score the features, unless all the densities are in the same units.

    That needs the same columns, with each one discrete in all of the models or continuous in all of them,
    and censored alike.
    """
    named = {name: model for name, model in models.items() if isinstance(model, FittedModel) and has_densities(model)}
    densities = list(named.values())

    def measure(model: FittedModel) -> frozenset[tuple[Label, bool, frozenset[float]]]:
        is_discrete, masses = model.discrete, atoms(model.density, len(model.features))
        return frozenset(
            (model.features[column], bool(is_discrete[column]), masses[column]) for column in model.modeled
        )

    if len(set(map(measure, densities))) > 1:
        why = "the models' densities are not over the same columns, or treat one as discrete and as continuous"
        if len({frozenset(entry[:2] for entry in measure(model)) for model in densities}) == 1:
            why = "the models do not censor the same columns at the same values"
        if not _has_states(densities[0]):
            raise ValueError(f"Nothing can be compared: {why}. Refit them on the same columns, treated alike.")
    elif len({frozenset(model.rows.telling_features) for model in densities}) > 1:
        why = "the models do not score the gaps of the same columns"
    else:
        return
    for line in (lines[name] for name in named):
        line.blank([name for name in _OF_DENSITIES if name in line.figures], why)


def _with_differences(
    table: pd.DataFrame, lines: dict[Label, _Line], criterion: str, groups: Codes | None
) -> pd.DataFrame:
    """Add `difference`, `difference_se` and `probability_best` to a table that is sorted best first."""
    values, sign = table[criterion], _sign(criterion)
    extra = pd.DataFrame({"difference": values - values.iloc[0], "difference_se": np.nan, "probability_best": np.nan})
    ranked = [name for name in table.index if np.isfinite(values[name])]
    if ranked and criterion in lines[ranked[0]].by_row:
        differences = np.array([lines[name].by_row[criterion] - lines[ranked[0]].by_row[criterion] for name in ranked])
        rng = np.random.default_rng(0)
        unit = sampling_units(differences.shape[1], groups, rng)
        # The Bayesian bootstrap. Its weights need no normalizing, as only the winner of each draw is used.
        drawn = (
            sign
            * np.array([np.bincount(unit, terms) for terms in differences])
            @ rng.standard_exponential((unit.max() + 1, DRAWS))
        )
        best = drawn == drawn.max(axis=0)
        extra.loc[ranked, "difference_se"] = [standard_error(terms, groups) for terms in differences]
        extra.loc[ranked, "probability_best"] = (best / best.sum(axis=0)).mean(axis=1)
    elif factor := {"bic": -0.5, "aic": -0.5, "log_evidence": 1, "description_length": -np.log(2)}.get(criterion):
        weight = np.exp(factor * extra["difference"])
        extra["probability_best"] = weight / weight.sum()
    return pd.concat([values, extra, table.drop(columns=criterion)], axis=1)


def _add_after_choice(table: pd.DataFrame, lines: dict[Label, _Line], criterion: str, groups: Codes | None) -> None:
    """Add what to expect of the winner, given that it was picked on these rows, with a note if that is much worse."""
    winner = lines[table.index[0]]
    if criterion not in winner.by_row:
        return
    for place, figure in enumerate([name for name in ("loo", "loo_risk") if name in table], start=4):
        rivals = [lines[name] for name in table.index if np.isfinite(table[criterion][name] + table[figure][name])]
        expected = winner.figures[figure]
        if len(rivals) > 1 and rivals[0] is winner:
            change = change_after_choice(_gains(rivals, criterion), _gains(rivals, figure), groups)
            expected += _sign(figure) * min(change, 0)
            if -change > _MATERIAL * standard_error(winner.by_row[figure], groups):
                why = f"flattered by being the best of {len(rivals)} on these rows, so expect {expected:.4g}"
                winner.reasons[why] = [figure]
        table.insert(place, f"{figure}_after_choice", [expected] + [np.nan] * (len(table) - 1))


def _gains(lines: list[_Line], figure: str) -> Table:
    """The figure's terms by (model, obs), with the sign that makes larger better."""
    return _sign(figure) * np.array([line.by_row[figure] for line in lines])


def _sign(figure: str) -> int:
    return 1 if figure in _LARGER_IS_BETTER else -1
