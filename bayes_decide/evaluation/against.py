"""The decisions that `against=` compares a policy with, on the same rows."""

import numbers
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_decide.core.labels import as_amounts, is_one_label, label_array, listed
from bayes_decide.core.loss import Loss, is_free
from bayes_decide.core.notices import notify
from bayes_decide.core.rows import MissingColumnError, named_column
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Array, Table
from bayes_decide.decision.amounts import as_loss
from bayes_decide.decision.policy import Policy, as_policy
from bayes_decide.decision.posterior.linear_loss import LinearLoss
from bayes_decide.decision.rule import Rule
from bayes_decide.evaluation.decided import DecidedTrials, made_chances

type Against = Any
"""The name of a column of decisions, the decisions themselves, another `Policy`, or another fitted model."""


def is_model(against: Against) -> bool:
    """A table with a column named "predict" has that attribute too."""
    return callable(getattr(against, "predict", None))


def decides_anew(against: Against) -> bool:
    """Whether it is a way of deciding, and not decisions that were made."""
    return isinstance(against, Policy | Rule | Loss | LinearLoss) or is_model(against)


def chances_of(against: Against, decided: DecidedTrials) -> Table:
    """The chance of each of the loss's actions on each row, under the decisions to compare with."""
    trials, actions, against = decided.trials, decided.loss.actions, getattr(against, "best_estimator_", against)
    if isinstance(against, Trials):
        raise TypeError("against= takes decisions, a policy or a model, and not trials. Give bd.decide's result.")
    against = as_loss(against) if isinstance(against, LinearLoss) else against
    if isinstance(against, Policy | Rule | Loss):
        policy = as_policy(None, decided.loss, rule=against) if isinstance(against, Rule) else as_policy(against)
        other = DecidedTrials.of(trials, policy, judged_under=decided.policy)
    elif is_model(against) and hasattr(against, "loo_trials"):  # ours, which knows the rows that it has seen
        other = DecidedTrials.of(_scored_by(against, trials), against.policy_, judged_under=decided.policy)
    elif is_model(against):
        if trials.kind in ("loo", "training"):
            notify(
                f"The {type(against).__name__} in against= cannot leave rows out. If it was fitted on these, its cost "
                "is too low. Compare on held-out rows, or wrap it in bd.BayesClassifier."
            )
        return made_chances(np.asarray(against.predict(_features(against, trials))), decided.scores, actions, "against")
    elif trials.amount is not None and isinstance(against, numbers.Real):
        return made_chances(np.full(len(trials), against), decided.scores, actions, "against")
    elif is_one_label(against):
        column = named_column(trials.scores.data, against, "against=")
        return made_chances(column, decided.scores, actions, f"Column {against!r}, for against=,")
    else:
        return made_chances(against, decided.scores, actions, "against")
    if is_free(other.loss):
        return made_chances(other.chances[:, 0], decided.scores, actions, "against")
    if is_free(decided.loss):
        return np.asarray(other.chances @ as_amounts(label_array(other.loss.actions), "against")[:, None])
    taken = [action for action, is_taken in zip(other.loss.actions, other.chances.any(axis=0), strict=True) if is_taken]
    if unknown := [action for action in taken if action not in actions]:
        raise ValueError(
            f"against= takes the action {listed(unknown)}, but the loss has costs only for {listed(actions)}. Give "
            "both the same actions, as with old.set_params(loss=loss)."
        )
    is_same = np.array([[theirs == ours for ours in actions] for theirs in other.loss.actions])
    return np.asarray(other.chances @ is_same)


def _scored_by(model: Any, trials: Trials) -> Trials:
    """Another classifier's trials of the same rows, with the weights and columns that its policy may need."""
    features = _features(model, trials)
    # The other columns may name the cases, so that the model can leave out all that it knows of each.
    rows = trials.scores.data if hasattr(features, "columns") else features
    logged = {} if trials.log is None else {"action": label_array(trials.log.actions)[trials.log.action]}
    if hasattr(model, "actions_") != bool(logged):
        raise TypeError("against= is a model of another kind than the trials. Give its decisions: model.predict(X).")
    theirs: Trials = model.trials(rows, trials.truth.values, **logged)
    scores = replace(theirs.scores, index=trials.index, data=trials.scores.data)
    return replace(theirs, scores=scores, design=trials.design)


def _features(model: Any, trials: Trials) -> pd.DataFrame | Array:
    """The model's features, from the columns beside the trials. Those of an array are numbered."""
    if hasattr(model, "fit") and not any(hasattr(model, name) for name in ("n_features_in_", "classes_")):
        raise ValueError(f"against= is a {type(model).__name__} that is not fitted yet. Call fit first.")
    data, is_named = trials.scores.data, hasattr(model, "feature_names_in_")
    names = list(model.feature_names_in_ if is_named else range(getattr(model, "n_features_in_", 0)))
    if data is None or (lacking := [name for name in names if name not in data.columns]):
        raise MissingColumnError(
            f"The model in against= needs the columns {listed(names if data is None else lacking)}, which the trials "
            "do not hold. Pass the rows' table as data= (--data), or give the model's decisions in its place."
        )
    return data if not names else data[names] if is_named else data[names].to_numpy()
