"""Fitted models side by side."""

import copy
import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayes_decide.core.loss import Loss
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.options import check_choice
from bayes_decide.core.psis import RELIABLE_K
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Vector
from bayes_decide.estimators.classifier import BayesClassifier
from bayes_decide.estimators.density import DensityEstimator
from bayes_decide.estimators.regressor import BayesRegressor
from bayes_decide.evaluation.mix import as_population, stratified_terms, warn_if_other_shares
from bayes_decide.evaluation.resampling import DRAWS, sampling_units
from bayes_decide.evaluation.tally import row_losses
from bayes_decide.fitted.criteria import check_whole_fit, pointwise_loo
from bayes_decide.selection.cross_validation import Estimator, standard_error

_LARGER_IS_BETTER = ("loo", "loo_joint", "log_evidence")
_OF_THE_FIT = ("bic", "aic", "log_evidence", "description_length")
_OF_DENSITIES = ("loo_joint", *_OF_THE_FIT)


@dataclass
class _Line:
    figures: dict[str, float] = field(default_factory=dict)
    by_row: dict[str, Vector] = field(default_factory=dict)
    """Terms whose mean is the figure."""
    reasons: dict[str, list[str]] = field(default_factory=dict)

    def add(self, name: str, compute: Callable[[], Any]) -> None:
        try:
            value = compute()
        except NotSupportedError as error:
            self.figures[name] = np.nan
            self.reasons.setdefault(str(error).split(". Use ")[0].rstrip("."), []).append(name)
            return
        self.figures[name] = float(np.mean(value))
        if np.ndim(value):
            self.by_row[name] = value


def compare(
    models: Mapping[Any, Estimator],
    *,
    criterion: str = "loo",
    loss: Loss | None = None,
    class_prior: Any = None,
    folds: int | None = None,
    include: Iterable[str] = (),
) -> pd.DataFrame:
    """One row for each fitted classifier, regressor or density, best first by `criterion`.

    | Column | Meaning | Better |
    |---|---|---|
    | `loo`, `loo_joint` | leave-one-out log score of the state, and of features and state | larger |
    | `bic`, `aic` | from the maximized likelihood | smaller |
    | `log_evidence` | for conjugate families | larger |
    | `empirical_risk`, `loo_risk` | under `loss`, or the classifiers' own; a gap is overfitting | smaller |
    | `rms_error`, `loo_rms_error` | for regressors | smaller |
    | `description_length`, `srm` | bits, and Vapnik's structural risk; as `criterion` or in `include` | smaller |

    `difference` is from the best, and `difference_se` its paired standard error where the criterion is a sum over
    rows. `probability_best` is then from the Bayesian bootstrap; for BIC, AIC and evidence it is the usual weight.
    A figure that does not apply is blank, and `note` says why. A `class_prior` applies to `loo` and the risks, as in
    `risk`. `folds` refits each classifier or density that many times in place of leave-one-out, as in `loo_trials`.
    """
    _check_comparable(models)
    if folds is not None:
        models = {name: _with_folds(model, folds) for name, model in models.items()}
    include = [include] if isinstance(include, str) else list(include)
    return ranking(models, criterion, loss, class_prior, ["bic", "aic", "log_evidence", *include])


def ranking(
    models: Mapping[Any, Estimator], criterion: str, loss: Loss | None, class_prior: Any, further: list[str]
) -> pd.DataFrame:
    """The table of `compare`, with only these `further` figures beside the leave-one-out ones."""
    wanted = [criterion, *further]
    loss = _shared_loss(models, loss, class_prior, criterion)
    lines = {name: _line(model, loss, class_prior, wanted) for name, model in models.items()}
    _blank_if_columns_differ(models, lines)
    table = pd.DataFrame(
        [line.figures for line in lines.values()], pd.Index(list(lines), name="model", tupleize_cols=False)
    )
    for name in wanted:
        check_choice("criterion", name, list(table.columns))
    if table[criterion].isna().all():
        why = next(why for why, names in next(iter(lines.values())).reasons.items() if criterion in names)
        raise NotSupportedError(f"No model has a {criterion}: {why}. Use another criterion.")
    table = table.sort_values(criterion, ascending=criterion not in _LARGER_IS_BETTER, kind="stable")
    table = _with_differences(table, lines, criterion, next(iter(models.values()))._fitted.rows.groups)
    table["note"] = [
        "; ".join(f"{', '.join(names)}: {why}" for why, names in lines[name].reasons.items()) for name in table.index
    ]
    table.attrs["criterion"] = criterion
    return table


def _check_comparable(models: Mapping[Any, Estimator]) -> None:
    if not isinstance(models, Mapping) or not models:
        raise TypeError("compare takes a mapping from names to fitted models.")
    kinds = (BayesClassifier, BayesRegressor, DensityEstimator)
    if not any(all(isinstance(model, kind) for model in models.values()) for kind in kinds):
        raise TypeError("The models must be all classifiers, all regressors or all densities.")
    (first, ours), *others = ((name, model._fitted) for name, model in models.items())
    for name, theirs in others:
        same = ours.rows.states == theirs.rows.states and np.array_equal(ours.rows.state, theirs.rows.state)
        same = same and np.array_equal(ours.rows.units, theirs.rows.units)
        columns = dict(zip(ours.rows.features, ours.rows.x.T, strict=True))
        shared = [
            (columns[f], own) for f, own in zip(theirs.rows.features, theirs.rows.x.T, strict=True) if f in columns
        ]
        if not (ours.schema.named and theirs.schema.named) and len(ours.rows.features) != len(theirs.rows.features):
            shared = [(ours.rows.x[:, -1], theirs.rows.x[:, -1])] if isinstance(models[name], BayesRegressor) else []
        if not same or not all(np.array_equal(a, b, equal_nan=True) for a, b in shared):
            raise ValueError(
                f"{first!r} and {name!r} were fitted on different rows or groups. Refit them on the same ones."
            )


def _shared_loss(models: Mapping[Any, Estimator], loss: Loss | None, class_prior: Any, criterion: str) -> Loss | None:
    first = next(iter(models.values()))
    if not isinstance(first, BayesClassifier):
        if loss is not None or class_prior is not None:
            raise ValueError("loss= and class_prior= apply to classifiers. Regressors are compared by RMS errors.")
        return None
    own = {model.loss for model in models.values()}
    if loss is None and len(own) > 1:
        raise ValueError("The classifiers have different losses, so their risks would not compare. Give one as loss=.")
    return first._loss(loss) if loss or first.loss or class_prior is not None or criterion.endswith("risk") else None


def _with_folds(model: Estimator, folds: int) -> Estimator:
    if isinstance(model, BayesRegressor):
        raise ValueError("folds= applies to classifiers and densities. For regressors use bd.cross_validate.")
    return copy.copy(model)._keep(model._fitted.with_folds(folds))


def _terms(trials: Trials, class_prior: Any, by_row: Callable[[Trials], Vector]) -> Vector:
    """Terms whose mean is that of `by_row` under the class prior."""
    trials = as_population(trials, class_prior)
    values = by_row(trials)
    return values if trials.weights is None else stratified_terms(values, trials.codes, trials.weights)


def _log_score_terms(clf: BayesClassifier, class_prior: Any) -> Vector:
    """On rows of another mix the plain log score would favor a model that overrates the oversampled state."""
    check_whole_fit(clf._fitted)
    return _terms(clf.loo_trials(), class_prior, lambda own: clf._fitted.rows.own(own.scores.log_probability()))


def _line(model: Estimator, loss: Loss | None, class_prior: Any, wanted: list[str]) -> _Line:
    line, rows = _Line(), len(model._fitted.rows.x)
    if isinstance(model, BayesRegressor):
        fit = model._fitted
        line.add("loo", lambda: rows * fit.left_out.log_density)
        line.add("rms_error", model.rms_error)
        line.add("loo_rms_error", model.loo_rms_error)
        if "srm" in wanted:
            line.add("srm", lambda: fit.curve.structural_risk(fit.rows))
    elif isinstance(model, BayesClassifier) and class_prior is not None:
        line.add("loo", lambda: rows * _log_score_terms(model, class_prior))
    else:
        line.add("loo", lambda: rows * pointwise_loo(model._fitted, "state"))
    if isinstance(model, BayesClassifier):
        if loss is not None:
            losses = functools.partial(row_losses, loss=loss)
            line.add("loo_risk", lambda: _terms(model.loo_trials(), class_prior, losses))
            line.add("empirical_risk", lambda: _terms(model.training_trials(), class_prior, losses))
        elif rows:
            warn_if_other_shares(model.class_prior_, model._fitted.rows.all_counts, rows)
        line.add("loo_joint", lambda: rows * pointwise_loo(model._fitted, "joint"))
    for name in _OF_THE_FIT:
        if name in wanted:
            line.add(name, getattr(model, name))
    pareto_k = None if np.isnan(line.figures["loo"]) else model._fitted.left_out.pareto_k
    if pareto_k is not None and (bad := int((pareto_k > RELIABLE_K).sum())):
        line.reasons[f"unreliable for {bad} rows (Pareto k above {RELIABLE_K})"] = ["loo"]
    return line


def _blank_if_columns_differ(models: Mapping[Any, Estimator], lines: dict[Any, _Line]) -> None:
    """Densities compare only if they are over the same columns, each a mass in all of them or in none."""
    first = next(iter(models.values()))
    if isinstance(first, BayesRegressor):
        return

    def measure(model: Any) -> frozenset[tuple[Any, bool]]:
        density, features = model._fitted.density, model._fitted.rows.features
        return frozenset(
            (features[c], bool(density.discrete(len(features))[c])) for c in density.modeled(len(features))
        )

    if len({measure(model) for model in models.values()}) > 1:
        why = "the models' densities are not over the same columns, or treat one as discrete and as continuous"
        if isinstance(first, DensityEstimator):
            raise ValueError(f"Nothing can be compared: {why}. Refit them on the same columns.")
        for line in lines.values():
            names = [name for name in _OF_DENSITIES if name in line.figures]
            line.figures |= dict.fromkeys(names, np.nan)
            line.reasons[why] = names


def _with_differences(table: pd.DataFrame, lines: dict[Any, _Line], criterion: str, groups: Any) -> pd.DataFrame:
    values, sign = table[criterion], 1 if criterion in _LARGER_IS_BETTER else -1
    extra = pd.DataFrame({"difference": values - values.iloc[0], "difference_se": np.nan, "probability_best": np.nan})
    ranked = [name for name in table.index if np.isfinite(values[name])]
    if ranked and criterion in lines[ranked[0]].by_row:
        gaps = np.array([lines[name].by_row[criterion] - lines[ranked[0]].by_row[criterion] for name in ranked])
        rng = np.random.default_rng(0)
        unit = sampling_units(gaps.shape[1], groups, rng)
        drawn = (
            sign
            * np.array([np.bincount(unit, gap) for gap in gaps])
            @ rng.standard_exponential((unit.max() + 1, DRAWS))
        )
        best = drawn == drawn.max(axis=0)
        extra.loc[ranked, "difference_se"] = [standard_error(gap, groups) for gap in gaps]
        extra.loc[ranked, "probability_best"] = (best / best.sum(axis=0)).mean(axis=1)
    elif factor := {"bic": -0.5, "aic": -0.5, "log_evidence": 1, "description_length": -np.log(2)}.get(criterion):
        weight = np.exp(factor * extra["difference"])
        extra["probability_best"] = weight / weight.sum()
    return pd.concat([values, extra, table.drop(columns=criterion)], axis=1)
