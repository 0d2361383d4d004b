"""The classifier: class densities and a class prior, joined to the decision layer."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.utils.metaestimators import available_if

from bayes_decide.analysis import boundaries as exact
from bayes_decide.analysis.information import information
from bayes_decide.core.bayes import posterior
from bayes_decide.core.class_prior import ClassPrior
from bayes_decide.core.labels import as_labels, label_array
from bayes_decide.core.loss import Loss, check_loss, has_row_arrays
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.partitions import is_lazy
from bayes_decide.core.scores import with_data
from bayes_decide.core.trials import state_array
from bayes_decide.core.types import Label, Labels, Mask, Seed
from bayes_decide.data.arguments import no_training, read_training, split_unlabeled
from bayes_decide.data.batches import Batches
from bayes_decide.data.schema import Schema
from bayes_decide.data.thin_states import warn_of_thin_states
from bayes_decide.data.training import Training
from bayes_decide.decision.game import PriorRange
from bayes_decide.decision.prior_shift import class_prior_posterior, with_unlabeled
from bayes_decide.decision.quadratic import Boundary
from bayes_decide.decision.rule import Rule
from bayes_decide.estimators.deciding import Deciding
from bayes_decide.families.catalog.names import as_family
from bayes_decide.families.known.family import Known
from bayes_decide.fitted import partitioned as lazy
from bayes_decide.fitted.model import Fit, fixed_seed
from bayes_decide.inference.class_prior_model import declare_class_prior


class BayesClassifier(Deciding):
    """Learns p(x | state) and P(state) from labeled rows, and takes the action of least expected loss.

    - `model`: "auto" for a stack of closed-form models, a name such as "gaussian", a family such as
      `bd.Gaussian("shared")`, or a PyMC function.
    - `loss`: what `predict`, `score` and `decide` minimize; by default every wrong label costs 1.
    - `class_prior`: by default the posterior from the training counts. Or "empirical", "uniform", a mapping from
      states to probabilities, `{state: scipy_distribution}`, a DataArray of draws, or a PyMC function.
    - `random_state`: fixes every draw.

    `X` is an array or a frame. Text, category and boolean columns are categorical, and NaN is not measured.
    """

    def __init__(
        self, model: Any = "auto", *, loss: Loss | None = None, class_prior: Any = None, random_state: Seed = None
    ) -> None:
        self.model = model
        self.loss = loss
        self.class_prior = class_prior
        self.random_state = random_state
        _check_reusable(loss)

    def fit(self, X: Any, y: Any, groups: Any = None, *, data: Any = None) -> Self:
        """Fit to rows `X` with states `y`, in which a null is an unlabeled row.

        Rows of one of the `groups` are left out and resampled together. `data` holds columns that are not
        features, for per-row costs and `per=` in `loo_trials`.
        """
        if y is None:
            raise ValueError("BayesClassifier requires y to be passed, but the target y is None.")
        family = as_family(self.model)
        if is_lazy(X):
            if groups is not None or data is not None:
                raise NotSupportedError("groups= and data= need the rows in memory. Use X.compute(), or a sample.")
            family.check_mergeable()
            return self._fit_batches(lazy.summarize(family, X, y, fixed_seed(self.random_state)))
        schema, everyone, index = read_training(X, y, groups, fixed_seed(self.random_state))
        index, extra = with_data(index, len(everyone.x), data)
        rows = split_unlabeled(everyone)
        if rows.unlabeled is not None and not family.takes_unlabeled:
            raise ValueError(
                f"y is null in {len(rows.unlabeled)} row(s), and {type(family).__name__} cannot learn from "
                "unlabeled rows. Drop them, or use model='gaussian', 'naive_bayes' or 'mixture'."
            )
        warn_of_thin_states(rows)
        return self._fit_rows(schema, rows, index, extra, everyone.state >= 0)

    @available_if(lambda self: _is_conjugate(self.model))  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Add a batch of rows. For complete rows the result is that of one `fit` to all the batches.

        Only the Gaussian and naive Bayes families have this. States and categories may first appear in any batch;
        `classes` is needed only if the first has a single state. A sample of the rows is kept for `loo_trials`.
        """
        family, earlier = as_family(self.model), self._fit.as_batches() if self.__sklearn_is_fitted__() else None
        seen = 0 if earlier is None else int(earlier.statistics.counts.sum())
        batch = Batches.of(family, X, y, (fixed_seed(self.random_state), seen), earlier)
        known = (() if earlier is None else self._fit.rows.states) + (
            () if classes is None else as_labels(classes, "state")
        )
        return self._fit_batches(batch if earlier is None else earlier + batch, known)

    def _fit_batches(self, batches: Batches, classes: Labels = ()) -> Self:
        schema, rows = batches.training(fixed_seed(self.random_state), classes)
        self._fit_rows(schema, rows, pd.RangeIndex(len(rows.x)), None, np.ones(len(rows.x), dtype=bool))
        return self._keep(replace(self._fit, batches=batches))

    @classmethod
    def from_distributions(
        cls,
        distributions: Mapping[Any, Any],
        *,
        class_prior: Any = "uniform",
        loss: Loss | None = None,
        random_state: Seed = None,
    ) -> Self:
        """A classifier that needs no fit, from each state's known distribution.

        Each is a SciPy distribution, a PyMC one such as `pm.Normal.dist(0, 1)`, or a mixture written as a list
        of (weight, distribution).
        """
        clf = cls(Known(distributions), loss=loss, class_prior=class_prior, random_state=random_state)
        schema, rows = no_training(distributions, fixed_seed(random_state))
        return clf._fit_rows(schema, rows, pd.RangeIndex(0), None, np.zeros(0, dtype=bool))

    def _fit_rows(
        self, schema: Schema, rows: Training, index: pd.Index, extra: pd.DataFrame | None, labeled: Mask
    ) -> Self:
        _check_reusable(self.loss)
        if self.loss is not None:
            check_loss(self.loss, rows.states)
        class_prior = self._read_class_prior(self.class_prior, rows)
        if class_prior.per_row:
            raise ValueError("A class prior for each row fits those rows only. Pass it to decide(class_prior=).")
        fit = Fit.of(as_family(self.model), schema, rows, class_prior, index, extra)
        if rows.unlabeled is not None:
            fit = replace(
                fit,
                index=index[labeled],
                data=None if extra is None else extra[labeled],
                unlabeled_index=index[~labeled],
            )
            if self.class_prior is None:
                fit = replace(
                    fit, class_prior=with_unlabeled(fit.log_likelihood(rows.unlabeled), rows.states, rows.all_counts)
                )
        return self._keep(fit)

    @property
    def unlabeled_probability_(self) -> xr.DataArray:
        """P(state | x) for the training rows whose label was null."""
        fit = self._fitted
        if fit.rows.unlabeled is None or fit.unlabeled_index is None:
            raise AttributeError("Every training row had a label.")
        table = posterior(fit.log_likelihood(fit.rows.unlabeled), fit.class_prior.log)
        return state_array(table, fit.rows.states, fit.unlabeled_index, "probability")

    def _keep(self, fit: Fit) -> Self:
        self.classes_ = label_array(fit.rows.states)
        self.class_prior_ = fit.class_prior
        return super()._keep(fit)

    def estimate_class_prior(self, X: Any) -> ClassPrior:
        """The posterior of the class prior behind unlabeled rows, as from `bd.estimate_class_prior`."""
        return class_prior_posterior(self._scores(X)[0])

    def value_of_information(
        self, X: Any, loss: Loss | None = None, *, prices: Any = None, class_prior: Any = None, data: Any = None
    ) -> xr.Dataset:
        """What it is worth to learn more about each row before acting.

        `perfect` is the loss that knowing the state would save, and `value` (obs, feature) what measuring one
        missing feature would. `prices` maps features to what measuring them costs, and adds `net_value` and
        `measure`: the priced feature of highest net value, or None if none pays.
        """
        scores, x = self._scores(X, class_prior, data)
        return information(self._fitted, x, scores, self._loss(loss), prices)

    def discriminant(self, X: Any, *, class_prior: Any = None) -> xr.DataArray:
        """The discriminant functions log p(x | state) + log P(state), by (obs, state)."""
        scores, _ = self._scores(X, class_prior)
        return state_array(scores.log_likelihood + scores.class_prior.log, scores.states, scores.index, "discriminant")

    def _policy(self, loss: Loss | None, class_prior: Any, rule: Rule | None) -> tuple[Loss, ClassPrior, Rule]:
        fit, loss = self._fitted, self._loss(loss, rule)
        prior = fit.class_prior if class_prior is None else self._read_class_prior(class_prior, fit.rows)
        return loss, prior, exact.chosen(fit, loss, prior, rule)

    def thresholds(self, loss: Loss | None = None, *, class_prior: Any = None, rule: Rule | None = None) -> xr.Dataset:
        """For one feature: each `threshold` at which the action changes, with the actions `below` and `above` it."""
        loss, _, rule = self._policy(loss, class_prior, rule)
        return exact.thresholds(self._fitted, loss, rule)

    def boundary(
        self,
        loss: Loss | None = None,
        *,
        class_prior: Any = None,
        rule: Rule | None = None,
        between: tuple[Label, Label] | None = None,
    ) -> Boundary:
        """For Gaussian states: the surface x'Wx + w'x + w0 = 0 `between` two actions.

        A fitted Gaussian is taken at its posterior mean, which its Student-t predictive nears as rows grow.
        """
        loss, _, rule = self._policy(loss, class_prior, rule)
        return exact.boundary(self._fitted, loss, rule, between)

    def exact_risk(self, loss: Loss | None = None, *, class_prior: Any = None, rule: Rule | None = None) -> xr.Dataset:
        """The model's own `risk`, `state_risk` and `rate`, by integration. With no loss, `risk` is the Bayes error.

        It needs one feature, or two Gaussian states; in several features those are taken as in `boundary`.
        """
        return exact.exact_risk(self._fitted, *self._policy(loss, class_prior, rule))

    def exact_minimax(self, loss: Loss | None = None, *, prior_range: Any = None) -> Rule:
        """The minimax rule under `exact_risk`, as `bd.minimax` gives for trials."""
        fit = self._fitted
        return exact.exact_minimax(fit, self._loss(loss), PriorRange.read(prior_range, fit.rows.states))

    def to_pymc(self, state: Label | None = None) -> Any:
        """A new `pm.Model` of the training rows and the class prior, or of one state's rows alone.

        States that share parameters have one model between them, whichever is asked for.
        """
        with super().to_pymc(state) as model:
            if state is None:
                declare_class_prior(self.class_prior, self._fitted.rows.all_counts)
        return model


def _is_conjugate(model: Any) -> bool:
    """scikit-learn asks whether `partial_fit` exists, so a family that cannot merge must not have it."""
    family = as_family(model)
    family.check_mergeable()
    return family.merges_exactly


def _check_reusable(loss: Any) -> None:
    if isinstance(loss, Loss) and has_row_arrays(loss):
        raise ValueError(
            "A classifier's loss cannot hold per-row arrays, as they would not follow the rows into folds or new data. "
            "Name a column instead, or pass this loss to decide()."
        )
