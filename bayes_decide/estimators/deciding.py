"""What a fitted classifier does with rows: probabilities, decisions, trials and samples."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import ClassifierMixin

from bayes_decide.analysis.novelty import divert_novel, novelty
from bayes_decide.core.bayes import bayes_action, log_posterior, posterior
from bayes_decide.core.class_prior import ClassPrior, counted_class_prior, read_class_prior
from bayes_decide.core.labels import as_column, encode, label_array, position
from bayes_decide.core.loss import Loss, check_loss, has_row_arrays
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.options import check_count
from bayes_decide.core.partitions import PartitionedTrials, is_lazy
from bayes_decide.core.psis import check_pareto_k
from bayes_decide.core.rows import group_codes, index_of, index_or_range, paired_index, row_weights
from bayes_decide.core.scores import DrawScores, Scores, with_data
from bayes_decide.core.trials import Trials, state_array
from bayes_decide.core.types import Array, Floats, Label, Seed, Table
from bayes_decide.data.training import Training
from bayes_decide.decision.capacity import chosen_rule
from bayes_decide.decision.decide import decide_scores
from bayes_decide.decision.rule import Rule
from bayes_decide.estimators.base import DensityModel
from bayes_decide.evaluation.tally import row_losses
from bayes_decide.families.queries.diagnostics import checked_log_likelihood, effective_draws
from bayes_decide.fitted import partitioned as lazy
from bayes_decide.fitted.model import fixed_seed
from bayes_decide.fitted.simulation import predictive_trials, sample_rows
from bayes_decide.inference.class_prior_model import sample_class_prior


class Deciding(ClassifierMixin, DensityModel):  # type: ignore[misc]
    loss: Loss | None
    classes_: Array

    @staticmethod
    def _read_class_prior(given: Any, rows: Training) -> ClassPrior:
        if given is None:
            return counted_class_prior(rows.states, rows.all_counts)
        if callable(given):
            return sample_class_prior(given, rows.states, rows.all_counts, rows.seed)
        return read_class_prior(given, rows.states, rows.all_counts if len(rows.x) else None)

    def _loss(self, loss: Loss | None = None, rule: Rule | None = None) -> Loss:
        chosen = next((own for own in (loss, getattr(rule, "loss", None), self.loss) if own is not None), None)
        if chosen is None:
            return Loss.zero_one(self._fitted.rows.states)
        check_loss(chosen)
        return chosen

    def _scores(
        self, X: Any, class_prior: Any = None, data: Any = None, *, check: bool = False
    ) -> tuple[Scores, Table]:
        """`check` is for scores that the user will act on, which must not be noisy without a notice."""
        fit = self._fitted
        x, index, frame = fit.read(X)
        index, extra = with_data(index, len(x), data)
        prior = fit.class_prior if class_prior is None else self._read_class_prior(class_prior, fit.rows)
        checked = check and fit.density.sampled
        table = checked_log_likelihood(fit.density, x, prior, index) if checked else fit.log_likelihood(x)
        return Scores(fit.rows.states, table, prior, index, _joined(frame, extra, index)), x

    def _normalized(self, X: Any, method: str, normalize: Callable[[Floats, Floats], Floats]) -> Any:
        if is_lazy(X):
            return lazy.map_rows(self, method, X, np.zeros((0, len(self.classes_))))
        fit = self._fitted
        log_class_prior = fit.class_prior.log
        if fit.density.sampled:
            return normalize(self._scores(X, check=True)[0].log_likelihood, log_class_prior)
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
        return state_array(table, fit.rows.states, index_or_range(index, len(x)), "effective_draws")

    def predict_proba(self, X: Any) -> Any:
        """P(state | x), in the order of `classes_`. For Dask rows this, like every prediction, is lazy."""
        return self._normalized(X, "predict_proba", posterior)

    def predict_log_proba(self, X: Any) -> Any:
        """log P(state | x), in the order of `classes_`."""
        return self._normalized(X, "predict_log_proba", log_posterior)

    def predict(self, X: Any) -> Any:
        """The action of least expected loss for each row."""
        if is_lazy(X):
            return lazy.map_rows(self, "predict", X, label_array(self._loss().actions)[:0])
        loss, (scores, _) = self._loss(), self._scores(X, check=True)
        return label_array(loss.actions)[bayes_action(scores.probability(), scores.costs(loss).mean(axis=0))]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Minus the mean loss of `predict`, or with no loss its accuracy."""
        sample_weight = row_weights(sample_weight, index_of(X), len(as_column(y, "y")))
        if self.loss is None:
            predicted, truth = self.predict(X), as_column(y, "y")
            paired_index("y", y, index_of(X), len(predicted))
            return float(np.average(predicted.astype(object) == truth.astype(object), weights=sample_weight))
        trials, _ = self._trials(X, y)
        return -float(np.average(row_losses(trials, self.loss), weights=sample_weight))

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
            if (rule is not None and not rule._is_rowwise) or interval or data is not None or has_row_arrays(loss):
                raise NotSupportedError(
                    "Capacity, intervals, data= and per-row arrays need the rows in memory. Use X.compute()."
                )
            prior = None if class_prior is None else self._read_class_prior(class_prior, fit.rows)
            seed = None if random_state is None else fixed_seed(random_state)
            return lazy.map_decisions(
                self, X, loss, seed, rule=rule, class_prior=prior, novel=novel, novelty_level=novelty_level
            )
        scores, x = self._scores(X, class_prior, data, check=interval is None)
        draws = DrawScores(lambda rows: density.draw_log_likelihood(x[rows]), density.draws, not density.sampled)
        result = decide_scores(scores, loss, rule=rule, draws=draws, interval=interval, random_state=random_state)
        if novel is None:
            return result
        if rule is not None and not rule._is_rowwise:
            raise ValueError("novel= could break a capacity. Set aside the rows of low clf.novelty(X) first.")
        return divert_novel(result, novelty(fit, x, "predictive"), novel, novelty_level)

    def trials(self, X: Any, y: Any, *, groups: Any = None, weights: Any = None, data: Any = None) -> Any:
        """Held-out rows with their true states, as `Trials`. Those of Dask rows are lazy, for `risk` and `roc`."""
        if is_lazy(X):
            if not (groups is weights is data is None):
                raise NotSupportedError("groups=, weights= and data= need the rows in memory. Use X.compute().")
            return PartitionedTrials(lazy.lazy_trials(self, X, y), self._fitted.class_prior)
        trials, x = self._trials(X, y, groups, weights, data)
        self._fitted.warn_if_seen(x)
        return trials

    def _trials(
        self, X: Any, y: Any, groups: Any = None, weights: Any = None, data: Any = None
    ) -> tuple[Trials, Table]:
        scores, x = self._scores(X, data=data)
        index = paired_index("y", y, index_of(X), len(x))
        truth = encode(y, scores.states, "y", "state")
        weights, groups = row_weights(weights, index, len(x)), group_codes(groups, index, len(x))
        return Trials(scores, truth, "held_out", weights, groups), x

    def loo_trials(self, *, folds: int | None = None) -> Trials:
        """The training rows, each scored without itself or its group.

        The class prior and the hyperparameters keep their full-sample values. Closed forms are downdated and
        sampled models use PSIS. `folds` refits everything but the class prior that many times instead.
        """
        left_out = self._fitted.with_folds(folds).left_out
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


def _joined(frame: pd.DataFrame | None, extra: pd.DataFrame | None, index: pd.Index) -> pd.DataFrame | None:
    """The columns of both, with `extra` winning where they share a name."""
    if frame is None or extra is None:
        return extra if frame is None else frame.copy(deep=False)
    own = frame.drop(columns=extra.columns, errors="ignore")
    return pd.concat([part.reset_index(drop=True) for part in (own, extra)], axis=1).set_axis(index)
