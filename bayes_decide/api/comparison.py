"""The calls that rank models, and that ask how good any could be."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.api.bandit import BayesBandit
from bayes_decide.api.base import Estimator, fitted_model, settings_of
from bayes_decide.api.classifier import BayesClassifier
from bayes_decide.api.density import DensityEstimator
from bayes_decide.api.regressor import BayesRegressor
from bayes_decide.core.bayes import share_interval
from bayes_decide.core.class_prior import ClassPriorLike
from bayes_decide.core.labels import ByLabel
from bayes_decide.core.notices import check_fraction
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import ColumnLike, GroupsLike, TableLike
from bayes_decide.fitted.comparison import USUAL_FIGURES, AnyLoss, compare_fitted
from bayes_decide.fitted.criteria import Fitted, described
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.regression import shared_loss
from bayes_decide.fitted.same_rows import (
    Entry,
)
from bayes_decide.models.neighbors import NeighborSearch
from bayes_decide.models.numerics import by_pattern
from bayes_decide.tables.arguments import read_fit_data
from bayes_decide.tables.cases import as_cases

type AnyEstimator = BayesClassifier | BayesRegressor | BayesBandit | DensityEstimator


def compare(
    models: ByLabel[AnyEstimator | Trials],
    *,
    criterion: str = "loo",
    loss: AnyLoss | None = None,
    class_prior: ClassPriorLike | None = None,
    folds: int | None = None,
    include: str | Iterable[str] = (),
) -> pd.DataFrame:
    """Rank classifiers, regressors, bandits or densities that were fitted on the same rows.

    Parameters
    ----------
    models : mapping
        From a name to a fitted estimator. They must be all classifiers, all regressors or all densities, and have
        the same rows, groups and weights. `Trials` may stand for a classifier. Their rows must have been unseen, as in
        out-of-fold predictions, and they give `loo` and `loo_risk` alone.
    criterion : str, default "loo"
        The figure to rank by: any of those under Returns that these models have.
    loss : Loss, Policy, str or LinearLoss, optional
        The loss of the classifiers' risks. By default their own, which they must share. If they have none it is
        zero-one, and the risks are given only if `criterion` is one of them or there is a `class_prior`. Regressors
        take a loss of their own kind, and have risks likewise. Each classifier follows its own policy, and trials that
        of the first, unless a `Policy` is given here for all.
    class_prior : mapping, str or ClassPrior, optional
        For classifiers, the mix of states to expect, if it is not that of the rows. It applies to `loo` and the
        risks, as in `risk`.
    folds : int, optional
        Refit each classifier or density this many times in place of leave-one-out, as in `loo_trials`.
        `Trials` stay as they are.
    include : str or iterable of str, default ()
        Further figures to give: "description_length", and for regressors "srm".

    Returns
    -------
    DataFrame
        One row for each model, best first. The first column is the criterion, and these follow it:

        - `difference`: the model's criterion minus the best model's.
        - `difference_se`: its paired standard error, if the criterion is `loo`, `loo_joint` or a risk.
        - `probability_best`: for those criteria, from the Bayesian bootstrap of rows or groups. For BIC, AIC,
          evidence and description length it is the usual weight; see Notes.
        - `loo_after_choice`, `loo_risk_after_choice`: for criteria with a standard error, on the first row only. The
          best of several models owes some of its `loo` and `loo_risk` to luck, and these are what to expect of it.

        Larger is better for these figures:

        - `loo`: the sum of the leave-one-out log scores of the state. For a regressor it scores the target, and for
          a density the features. After a fit with `sample_weight`, each sum and mean is weighted.
        - `loo_joint`: for classifiers, the same of the features and the state together.
        - `log_evidence`: the log marginal likelihood, for conjugate families.

        Smaller is better for these:

        - `loo_risk`, `empirical_risk`: a model's mean loss on its rows, left out and as fitted. A gap between them
          is overfitting.
        - `loo_rms_error`, `rms_error`: a regressor's root mean square error, left out and as fitted.
        - `bic`, `aic`: the information criteria, from the maximized likelihood.
        - `description_length`: in bits. It is given only as `criterion` or in `include`.
        - `srm`: Vapnik's structural risk, for polynomials. It too is given only on request.

        A figure that does not apply to a model is NaN. The last column, `note`, says why, and flags a doubtful one.

    Raises
    ------
    NotSupportedError
        If none of the models has the criterion.

    Notes
    -----
    With n rows, k parameters and a maximized likelihood L,

        BIC = k log n − 2 log L
        AIC = 2 k − 2 log L
        description length = BIC / (2 log 2)

    The weights are proportional to exp(−BIC / 2), exp(−AIC / 2), the evidence, or 2^(−description length).

    To allow for the choice, it is made again on each of many resamples of the rows or groups, and the chosen model is
    scored on those that the resample left out (Tsamardinos et al., 2018). The result is never better than the
    winner's own figure. It knows only of the models in the table, so include all that were tried.

    For classifiers these criteria, the evidence and `loo_joint` score p(x, state). They are NaN if the densities are
    over different columns, and a clear win on them may be all in p(x), and change no decision.

    References
    ----------
    Hastie, T., Tibshirani, R. and Friedman, J. (2009). The Elements of Statistical Learning, 2nd edition, chapter 7.
    Springer.

    Tsamardinos, I., Greasidou, E. and Borboudakis, G. (2018). Bootstrapping the out-of-sample predictions for efficient
    and accurate cross-validation. Machine Learning, 107, 1895–1922.

    Examples
    --------
    These states differ only in their spread, which a shared covariance cannot see:

    >>> y = np.repeat([0, 1], 100)
    >>> X = np.random.default_rng(0).normal(0, 1 + 2 * y)[:, None]
    >>> table = bd.compare({name: bd.BayesClassifier(name).fit(X, y) for name in ("lda", "gaussian")})
    >>> table.index.tolist()
    ['gaussian', 'lda']
    >>> table.loc["lda", ["difference", "difference_se"]].astype(float).round(1).tolist()
    [-37.0, 6.0]
    """
    if not isinstance(models, Mapping) or not models:
        raise TypeError("compare takes a mapping from names to fitted models.")
    if any(isinstance(model, BayesBandit) or getattr(model, "log", None) for model in models.values()):
        return _compare_bandits(models, criterion, loss, class_prior)
    kinds = (BayesClassifier | Trials, BayesRegressor | Trials, DensityEstimator)
    if not any(all(isinstance(model, kind) for model in models.values()) for kind in kinds):
        raise TypeError(
            "The models must be all classifiers, all regressors or all densities. Trials count as a classifier, "
            "and so does another library's model inside bd.BayesClassifier."
        )
    entries = {name: _entry(model, folds) for name, model in models.items()}
    if any(isinstance(entry, Trials) for entry in entries.values()):
        entries |= {name: model.loo_trials() for name, model in models.items() if isinstance(model, BayesRegressor)}
    further = [*USUAL_FIGURES, *([include] if isinstance(include, str) else include)]
    if own := [settings_of(model).policy for model in models.values() if isinstance(model, BayesRegressor)]:
        loss = shared_loss(own, loss, criterion)
    return compare_fitted(entries, criterion, loss, class_prior, further).table


def _compare_bandits(
    models: ByLabel[AnyEstimator | Trials], criterion: str, loss: AnyLoss | None, class_prior: ClassPriorLike | None
) -> pd.DataFrame:
    """By their risks alone: a score of the outcomes would mostly judge the baseline, and hardly the effects."""
    trials = {name: model.loo_trials() if isinstance(model, BayesBandit) else model for name, model in models.items()}
    logs = [getattr(entry, "log", None) for entry in trials.values()]
    if any(log is None for log in logs):
        raise TypeError("A bandit compares only with other bandits. For another kind, use bd.risk(..., against=).")
    own = [model.policy_ for model in models.values() if isinstance(model, BayesBandit)]
    if loss is None and len(set(map(repr, own))) != 1:
        raise ValueError("The bandits do not have one policy, so their risks would not compare. Give one as loss=.")
    entries = {name: _entry(entry, None) for name, entry in trials.items()}
    table = compare_fitted(
        entries, "loo_risk" if criterion == "loo" else criterion, loss or own[0], class_prior, ()
    ).table
    return table.drop(columns=["loo", "loo_after_choice"], errors="ignore")


def _entry(model: AnyEstimator | Trials, folds: int | None) -> Entry:
    if not isinstance(model, Trials):
        estimator: Estimator = model
        return _with_folds(described(fitted_model(estimator)), folds)
    if model.kind not in ("loo", "held_out"):
        raise ValueError(
            f"Trials of the kind {model.kind!r} do not show how a model does on unseen rows. Give the classifier "
            "itself, or its loo_trials() or held-out trials."
        )
    return model


def _with_folds(model: Fitted, folds: int | None) -> Fitted:
    if isinstance(model, FittedModel):
        return model.with_folds(folds)
    if folds is not None:
        raise ValueError("folds= applies to classifiers and densities. For regressors use bd.cross_validate.")
    return model


def bayes_error_bounds(
    X: TableLike, y: ColumnLike, *, groups: GroupsLike = None, scale: bool = True, interval: float = 0.9
) -> xr.Dataset:
    """Bound the error rate of the best possible classifier, from that of the nearest-neighbor rule.

    Parameters
    ----------
    X : DataFrame or array_like
        The rows, with numeric or categorical columns. A row with gaps is matched on the columns that it has, and a
        gap in a neighbor counts as the column's mean. Rows with nothing measured are dropped.
    y : array_like
        The true state of each row. Rows whose label is null are dropped.
    groups : array_like or False, optional
        A label for each row, such as its patient. Rows of one group are never each other's neighbors, and the
        limits count groups in place of rows. By default related rows are found, as in `fit`.
    scale : bool, default True
        Divide each numeric column by its standard deviation, so that distances do not depend on its units.
    interval : float, default 0.9
        The probability of the equal-tailed beta interval on the nearest-neighbor error, which gives the limits.

    Returns
    -------
    Dataset
        Of single numbers, with the attribute `interval`.

        - `nearest_neighbor_error`: the leave-one-out error rate of the nearest-neighbor rule.
        - `lower`, `upper`: Cover and Hart's bounds on the Bayes error rate.
        - `lower_limit`, `upper_limit`: the same bounds, widened to allow for the sample of rows.

    Notes
    -----
    With K states and a nearest-neighbor error e, the error rate of guessing is c = (K − 1) / K, and

        c × (1 − √(1 − e / c)) ≤ Bayes error ≤ e

    Neither bound is let above c. They hold as the number of rows grows. With few rows for the number of features, e is
    too high, and so is `lower`.

    References
    ----------
    Cover, T. M. and Hart, P. E. (1967). Nearest neighbor pattern classification. IEEE Transactions on Information
    Theory, 13, 21–27.

    Examples
    --------
    Two normal states whose means are two standard deviations apart have a Bayes error of 0.159:

    >>> y = np.repeat([0, 1], 500)
    >>> X = np.random.default_rng(0).normal(2 * y)[:, None]
    >>> bounds = bd.bayes_error_bounds(X, y)
    >>> round(float(bounds.lower), 2), round(float(bounds.upper), 2)
    (0.13, 0.22)
    """
    check_fraction("interval", interval)
    rows = as_cases(read_fit_data(X, y, 0, groups, keeps_all=False)).rows
    rows = rows.rows(~np.isnan(rows.x).all(axis=1))
    parts = []
    for column, levels in zip(rows.x.T, rows.levels, strict=True):
        if levels is not None:
            # One indicator for each level puts two categories √2 apart, as two standardized numbers typically are.
            parts.append(np.where(np.isnan(column)[:, None], np.nan, column[:, None] == np.arange(len(levels))))
        elif not np.isnan(column).all():
            parts.append(((column - np.nanmean(column)) / ((np.nanstd(column) or 1) if scale else 1))[:, None])
    z, states, right = np.hstack(parts), len(rows.states), 0.0
    points = np.where(np.isnan(z), np.nanmean(z, axis=0), z)
    for chosen, columns in by_pattern(z):
        search = NeighborSearch(points[:, columns], rows.state, states, rows.units)
        votes = search.votes(z[chosen][:, columns], [1], rows.units[chosen])[0][0]
        right += votes[np.arange(len(chosen)), rows.state[chosen]].sum()
    error, units, chance = 1 - right / len(z), rows.units.max() + 1, (states - 1) / states
    least, most = share_interval(units * error, units * (1 - error), interval)

    def lower(rate: float) -> float:
        """The least Bayes error that is consistent with this nearest-neighbor error."""
        return float(chance * (1 - np.sqrt(max(1 - rate / chance, 0))))

    bounds = {
        "lower": lower(error),
        "upper": min(error, chance),
        "lower_limit": lower(min(least, error)),
        "upper_limit": min(most, chance),
    }
    return xr.Dataset({"nearest_neighbor_error": error, **bounds}, attrs={"interval": interval})
