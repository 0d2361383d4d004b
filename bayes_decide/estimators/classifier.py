"""The classifier: class densities and a class prior, joined to the decision layer."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from bayes_decide.core.bayes import bayes_action, log_posterior, posterior
from bayes_decide.core.class_prior import ClassPrior, read_class_prior
from bayes_decide.core.labels import as_column, as_labels, encode, label_array, position
from bayes_decide.core.loss import Loss, check_loss
from bayes_decide.core.notices import NotSupportedError, check_count
from bayes_decide.core.partitions import PartitionedTrials, is_lazy
from bayes_decide.core.psis import check_pareto_k
from bayes_decide.core.rows import group_codes, index_of, paired_index, row_weights
from bayes_decide.core.scores import DrawScores, Scores, with_data
from bayes_decide.core.trials import Trials, state_array
from bayes_decide.core.types import Array, Floats, Label, Labels, Mask, Seed, Table
from bayes_decide.decision.capacity import chosen_rule
from bayes_decide.decision.decide import decide_scores
from bayes_decide.decision.game import PriorRange
from bayes_decide.decision.prior_shift import class_prior_posterior, with_unlabelled
from bayes_decide.decision.problem import row_losses
from bayes_decide.decision.quadratic import Boundary
from bayes_decide.decision.rule import Rule
from bayes_decide.estimators import exact, lazy
from bayes_decide.estimators.base import DensityModel
from bayes_decide.estimators.batches import Batches
from bayes_decide.estimators.fit import Fit, fixed_seed
from bayes_decide.estimators.labelled import no_training, read_training, split_unlabelled
from bayes_decide.estimators.questions import divert_novel, information, novelty
from bayes_decide.estimators.simulate import predictive_trials, sample_rows
from bayes_decide.families.base import LeftOut
from bayes_decide.families.diagnostics import effective_draws
from bayes_decide.families.known import Known
from bayes_decide.families.leave_out import by_refitting
from bayes_decide.families.names import as_family
from bayes_decide.families.screening import check_states
from bayes_decide.families.training import Training
from bayes_decide.inference.class_prior_model import declare_class_prior, sample_class_prior
from bayes_decide.tables.schema import Schema


class BayesClassifier(ClassifierMixin, DensityModel):  # type: ignore[misc]
    """Learns p(x | state) and P(state) from labelled rows, and takes the action of least expected loss.

    - `model`: "auto" for a stack of closed-form models, a name such as "gaussian", a family such as `bd.Gaussian("shared")`, or a PyMC function.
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
        """Fit to rows `X` with states `y`, in which a null is an unlabelled row.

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
        rows = split_unlabelled(everyone)
        if rows.unlabelled is not None and not family.takes_unlabelled:
            raise ValueError(
                f"y is null in {len(rows.unlabelled)} row(s), and {type(family).__name__} cannot learn from "
                "unlabelled rows. Drop them, or use model='gaussian', 'naive_bayes' or 'mixture'."
            )
        check_states(rows)
        return self._fit_rows(schema, rows, index, extra, everyone.state >= 0)

    @available_if(lambda self: _is_conjugate(self.model))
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
        self, schema: Schema, rows: Training, index: pd.Index, extra: pd.DataFrame | None, labelled: Mask
    ) -> Self:
        _check_reusable(self.loss)
        if self.loss is not None:
            check_loss(self.loss)
            self.loss.check_states(rows.states)
        class_prior = self._read_class_prior(self.class_prior, rows)
        if class_prior.per_row:
            raise ValueError("A class prior for each row fits those rows only. Pass it to decide(class_prior=).")
        fit = Fit.of(as_family(self.model), schema, rows, class_prior, index, extra)
        if rows.unlabelled is not None:
            fit = replace(
                fit,
                index=index[labelled],
                data=None if extra is None else extra[labelled],
                unlabelled_index=index[~labelled],
            )
            if self.class_prior is None:
                fit = replace(
                    fit, class_prior=with_unlabelled(fit.log_likelihood(rows.unlabelled), rows.states, rows.all_counts)
                )
        return self._keep(fit)

    @property
    def unlabelled_probability_(self) -> xr.DataArray:
        """P(state | x) for the training rows whose label was null."""
        fit = self._fitted
        if fit.rows.unlabelled is None or fit.unlabelled_index is None:
            raise AttributeError("Every training row had a label.")
        table = posterior(fit.log_likelihood(fit.rows.unlabelled), fit.class_prior.log)
        return state_array(table, fit.rows.states, fit.unlabelled_index, "probability")

    def _keep(self, fit: Fit) -> Self:
        self.classes_ = label_array(fit.rows.states)
        self.class_prior_ = fit.class_prior
        return super()._keep(fit)

    @staticmethod
    def _read_class_prior(given: Any, rows: Training) -> ClassPrior:
        if given is None:
            return ClassPrior.from_counts(rows.states, rows.all_counts)
        if callable(given):
            return sample_class_prior(given, rows.states, rows.all_counts, rows.seed)
        return read_class_prior(given, rows.states, rows.all_counts if len(rows.x) else None)

    def _loss(self, loss: Loss | None = None, rule: Rule | None = None) -> Loss:
        chosen = next((own for own in (loss, getattr(rule, "loss", None), self.loss) if own is not None), None)
        if chosen is None:
            return Loss.zero_one(self._fitted.rows.states)
        check_loss(chosen)
        return chosen

    def _scores(self, X: Any, class_prior: Any = None, data: Any = None) -> tuple[Scores, Table]:
        fit = self._fitted
        x, index, frame = fit.read(X)
        index, extra = with_data(index, len(x), data)
        prior = fit.class_prior if class_prior is None else self._read_class_prior(class_prior, fit.rows)
        return Scores(fit.rows.states, fit.log_likelihood(x), prior, index, _joined(frame, extra, index)), x

    def _normalized(self, X: Any, normalize: Callable[[Floats, Floats], Floats]) -> Table:
        fit = self._fitted
        log_class_prior = fit.class_prior.log
        return fit.density.evaluate(fit.read(X)[0], len(self.classes_), lambda table: normalize(table, log_class_prior))

    def log_likelihood(self, X: Any) -> xr.DataArray:
        """log p(x | state), averaged over the posterior, by (obs, state)."""
        scores, _ = self._scores(X)
        return state_array(scores.log_likelihood, scores.states, scores.index, "log_likelihood")

    def effective_draws(self, X: Any) -> xr.DataArray:
        """How many draws carry each density, by (obs, state); infinite for a closed form. A few dozen is too few."""
        fit = self._fitted
        x, index, _ = fit.read(X)
        table = (
            effective_draws(fit.density, x) if fit.density.sampled else np.full((len(x), len(self.classes_)), np.inf)
        )
        return state_array(table, fit.rows.states, with_data(index, len(x), None)[0], "effective_draws")

    def predict_proba(self, X: Any) -> Any:
        """P(state | x), in the order of `classes_`. For Dask rows this, like every prediction, is lazy."""
        return (
            lazy.map_rows(self, "predict_proba", X, np.zeros((0, len(self.classes_))))
            if is_lazy(X)
            else self._normalized(X, posterior)
        )

    def predict_log_proba(self, X: Any) -> Any:
        """log P(state | x), in the order of `classes_`."""
        return (
            lazy.map_rows(self, "predict_log_proba", X, np.zeros((0, len(self.classes_))))
            if is_lazy(X)
            else self._normalized(X, log_posterior)
        )

    def predict(self, X: Any) -> Any:
        """The action of least expected loss for each row."""
        if is_lazy(X):
            return lazy.map_rows(self, "predict", X, label_array(self._loss().actions)[:0])
        loss, (scores, _) = self._loss(), self._scores(X)
        return label_array(loss.actions)[bayes_action(scores.probability(), scores.costs(loss).mean(axis=0))]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Minus the mean loss of `predict`, or with no loss its accuracy."""
        sample_weight = row_weights(sample_weight, index_of(X), len(as_column(y, "y")))
        if self.loss is None:
            predicted, truth = self.predict(X), as_column(y, "y")
            paired_index("y", y, index_of(X), len(predicted))
            return float(np.average(predicted.astype(object) == truth.astype(object), weights=sample_weight))
        return -float(np.average(row_losses(self.trials(X, y), self.loss), weights=sample_weight))

    def decide(
        self,
        X: Any,
        loss: Loss | None = None,
        *,
        class_prior: Any = None,
        rule: Rule | None = None,
        capacity: Mapping[Any, Any] | None = None,
        per: Any = None,
        interval: float | None = None,
        data: Any = None,
        novel: Label | None = None,
        novelty_level: float = 0.001,
        random_state: Seed = None,
    ) -> Any:
        """Decisions, expected losses and probabilities, as from `bd.decide`. No option refits anything.

        Per-row costs and `per` may name any column of `X` or of `data`. Rows whose `novelty` is at most
        `novelty_level` get the action `novel`, which need not be one of the loss's. For Dask rows the result
        is a lazy frame of `decision`, `p_<state>` and `loss_<action>`.
        """
        loss, fit = self._loss(loss, rule), self._fitted
        rule, density = chosen_rule(loss, rule, capacity, per), fit.density
        if interval is not None and not density.draws:
            raise NotSupportedError(
                f"An interval needs posterior draws, and this fit has none: it is {density.method}. "
                "Use model='gaussian', or inference='nuts'."
            )
        if is_lazy(X):
            if (rule is not None and not rule.is_rowwise) or interval or data is not None or loss.has_row_arrays:
                raise NotSupportedError(
                    "Capacity, intervals, data= and per-row arrays need the rows in memory. Use X.compute()."
                )
            prior = None if class_prior is None else self._read_class_prior(class_prior, fit.rows)
            seed = None if random_state is None else fixed_seed(random_state)
            return lazy.map_decisions(
                self, X, loss, seed, rule=rule, class_prior=prior, novel=novel, novelty_level=novelty_level
            )
        scores, x = self._scores(X, class_prior, data)
        draws = DrawScores(lambda rows: density.draw_log_likelihood(x[rows]), density.draws, not density.sampled)
        result = decide_scores(scores, loss, rule=rule, draws=draws, interval=interval, random_state=random_state)
        if novel is None:
            return result
        if rule is not None and not rule.is_rowwise:
            raise ValueError("novel= could break a capacity. Set aside the rows of low clf.novelty(X) first.")
        return divert_novel(result, novelty(fit, x, "predictive"), novel, novelty_level)

    def trials(self, X: Any, y: Any, *, groups: Any = None, weights: Any = None, data: Any = None) -> Any:
        """Held-out rows with their true states, as `Trials`. Those of Dask rows are lazy, for `risk` and `roc`."""
        if is_lazy(X):
            if not (groups is weights is data is None):
                raise NotSupportedError("groups=, weights= and data= need the rows in memory. Use X.compute().")
            return PartitionedTrials(lazy.lazy_trials(self, X, y), self._fitted.class_prior)
        scores, x = self._scores(X, data=data)
        index = paired_index("y", y, index_of(X), len(x))
        truth = encode(y, scores.states, "y", "state")
        return Trials(
            scores, truth, "held_out", row_weights(weights, index, len(x)), group_codes(groups, index, len(x))
        )

    def loo_trials(self, *, folds: int | None = None) -> Trials:
        """The training rows, each scored without itself or its group.

        The class prior and the hyperparameters keep their full-sample values. Closed forms are downdated and
        sampled models use PSIS. `folds` refits everything but the class prior that many times instead.
        """
        fit = self._fitted
        if folds is None:
            left_out = fit.left_out
        else:
            check_count("folds", folds, least=2)
            left_out = LeftOut(by_refitting(fit.family.fit, fit.training, folds))
        if left_out.pareto_k is not None:
            check_pareto_k(left_out.pareto_k, "loo_trials(folds=10) refits instead.")
        return replace(self._on_training(left_out.log_likelihood), kind="loo", pareto_k=left_out.pareto_k)

    def training_trials(self) -> Trials:
        """The training rows, scored by the fit that saw them. Their risk is the empirical risk, and is optimistic."""
        return self._on_training(self._fitted.log_likelihood(self._fitted.training.x))

    def _on_training(self, log_likelihood: Table) -> Trials:
        fit = self._fitted
        data = _joined(fit.schema.decode(fit.rows.x, fit.index), fit.data, fit.index)
        scores = Scores(fit.rows.states, log_likelihood, fit.class_prior, fit.index, data)
        weights = (fit.rows.all_counts / np.maximum(fit.rows.counts, 1))[fit.rows.state] if fit.partial else None
        return Trials(scores, fit.rows.state, "training", weights, fit.rows.groups)

    def predictive_trials(self, n: int = 100_000, *, random_state: Seed = None) -> Trials:
        """Rows simulated from the posterior: what the model believes, which is optimistic when rows are few."""
        check_count("n", n, least=len(self._fitted.rows.states))
        return predictive_trials(self._fitted, n, self._fitted.rng(random_state))

    def sample(self, n: int, state: Label | None = None, *, random_state: Seed = None) -> pd.DataFrame | Array:
        """Posterior predictive rows of one state, or of all in their shares: a frame if `X` was one."""
        fit = self._fitted
        check_count("n", n)
        place = None if state is None else position(state, fit.rows.states, "state")
        return fit.present(sample_rows(fit, n, place, fit.rng(random_state))[0])

    def estimate_class_prior(self, X: Any) -> ClassPrior:
        """The posterior of the class prior behind unlabelled rows, as from `bd.estimate_class_prior`."""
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
    if isinstance(loss, Loss) and loss.has_row_arrays:
        raise ValueError(
            "A classifier's loss cannot hold per-row arrays, as they would not follow the rows into folds or new data. "
            "Name a column instead, or pass this loss to decide()."
        )


def _joined(frame: pd.DataFrame | None, extra: pd.DataFrame | None, index: pd.Index) -> pd.DataFrame | None:
    """The columns of both, with `extra` winning where they share a name."""
    if frame is None or extra is None:
        return extra if frame is None else frame.copy(deep=False)
    own = frame.drop(columns=extra.columns, errors="ignore")
    return pd.concat([part.reset_index(drop=True) for part in (own, extra)], axis=1).set_axis(index)
