"""Recognizing other libraries' models, and reading and setting the options of scikit-learn's estimators."""

import contextlib
import copy
import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from bayes_decide.core.design import redesigned
from bayes_decide.core.notices import notify
from bayes_decide.core.types import Codes, Labels, Table
from bayes_decide.tables.similarity import copy_groups
from bayes_decide.tables.training import Training

_FEWEST_GROUPS = 20
WEIGHT_KEYWORD = "sample_weight"


def columns_with_gaps(x: Table, features: Labels) -> Labels:
    return tuple(features[column] for column in np.flatnonzero(np.isnan(x).any(axis=0)))


def is_classifier(model: object) -> bool:
    """Whether it is in the style of scikit-learn's classifiers. A stack has `predict_proba` only once it is fitted."""
    return hasattr(model, "fit") and (hasattr(model, "predict_proba") or hasattr(type(model), "predict_proba"))


def library_of(model: object) -> str | None:
    """For a model of PyMC or of Bambi, that name. Neither is imported to find out."""
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__ if kind.__name__ == "Model"}
    return "PyMC" if "pymc" in packages else "Bambi" if "bambi" in packages else None


def adopted_name(model: object) -> str | None:
    """What messages call a model that can be adopted; None for anything else."""
    if library := library_of(model):
        return f"{library} model"
    return type(model).__name__ if is_classifier(model) else None


def check_estimator(estimator: Any) -> None:
    if isinstance(estimator, type):
        raise TypeError(f"Adopted takes an object, not the class. Write {estimator.__name__}().")
    name = type(estimator).__name__
    if not is_classifier(estimator):
        raise no_probabilities(estimator)
    kind = get_tags(estimator).estimator_type if isinstance(estimator, BaseEstimator) else None
    if kind not in ("classifier", None):
        raise TypeError(f"{name} is a {kind.replace('_', ' ')}, so its probabilities are not those of the states.")


def no_probabilities(estimator: Any) -> TypeError:
    return TypeError(
        f"{type(estimator).__name__} has no fit and predict_proba. If it gives raw scores, wrap it in scikit-learn's "
        "CalibratedClassifierCV, or pass those to bd.Trials.from_score."
    )


def with_attributes[Kind](instance: Kind, **attributes: object) -> Kind:
    """Set attributes directly, as on a frozen dataclass or in place of a cached property."""
    vars(instance).update(attributes)
    return instance


def seeded(estimator: Any, seed: int) -> Any:
    """Set every `random_state` in it that is None."""
    if isinstance(estimator, FrozenEstimator):
        return estimator
    options = _options(estimator)
    if unseeded := [name for name, value in options.items() if value is None and _is_named(name, "random_state")]:
        estimator.set_params(**dict.fromkeys(unseeded, seed))
    for name, splitter in options.items():
        if _is_named(name, "cv") and getattr(splitter, "random_state", seed) is None:
            with_attributes(splitter, random_state=seed)
    return estimator


def with_chosen_options(estimator: Any, fitted: Any) -> Any:
    """With the options that its search chose. In a fold it could choose others, which need another correction."""
    if _is_pipeline(estimator):
        name, last = estimator.steps[-1]
        return with_attributes(
            copy.copy(estimator), steps=[*estimator.steps[:-1], (name, with_chosen_options(last, fitted[-1]))]
        )
    return getattr(fitted, "best_estimator_", estimator)


def check_same_options(fitted: Any, estimator: Any) -> Any:
    """Folds refit the estimator that is given at `load`, so it must be the one that was fitted."""
    fitted_options, plain = _options(fitted), str | int | float | None
    for name, value in _options(estimator).items():
        saved = fitted_options.get(name, value)
        is_ours = value is None and _is_named(name, "random_state")
        differs = repr(saved) != repr(value) if isinstance(value, plain) else type(saved) is not type(value)
        if differs and not is_ours and (isinstance(value, plain) or hasattr(value, "fit")):
            raise ValueError(f"It was fitted with {name}={saved!r}, not {value!r}. Pass that as model=.")
    return fitted


def merged_copies(rows: Training, estimator: Any) -> Training:
    """Each set of copies as one row with their weight. Apart, they fall on both sides of the estimator's splits."""
    if weight_keyword(estimator) is None or (copies := copy_groups(rows.x, rows.state)) is None:
        return rows
    weight = np.bincount(copies, rows.weight).astype(np.float64)
    return redesigned(rows.rows(np.unique(copies, return_index=True)[1]), weights=weight)


@contextlib.contextmanager
def folds_by_group(estimator: Any, rows: Training | None) -> Iterator[None]:
    """Make a search or a stack deal whole groups to its own folds, in the way that it would deal rows."""
    from sklearn.model_selection import check_cv  # slow to load
    from sklearn.pipeline import Pipeline

    while type(estimator) is Pipeline:  # a subclass may resample, so that positions mean nothing
        estimator = estimator.steps[-1][1]
    cv = _options(estimator).get("cv", False)
    is_rule = cv is None or type(cv) is int or hasattr(cv, "random_state")  # any other may list the rows themselves
    if rows is None or rows.groups is None or not is_rule or not _FEWEST_GROUPS <= rows.groups.max() + 1 < len(rows.x):
        yield
        return
    state = rows.state[np.unique(rows.groups, return_index=True)[1]]
    splits = check_cv(cv, state, classifier=True).split(state, state)
    folds: list[list[Codes]] = [[np.flatnonzero(np.isin(rows.groups, side)) for side in split] for split in splits]
    estimator.cv = folds
    yield
    estimator.cv = cv


def weight_keyword(estimator: Any) -> str | None:
    """The keyword by which its `fit` gets weights to the classifier itself, if there is one."""
    if _is_pipeline(estimator):
        name, last = estimator.steps[-1]
        inner = weight_keyword(last)
        return inner and (WEIGHT_KEYWORD if get_config()["enable_metadata_routing"] else f"{name}__{inner}")
    if has_fit_parameter(estimator, WEIGHT_KEYWORD):
        return WEIGHT_KEYWORD
    if not any(option.kind is option.VAR_KEYWORD for option in inspect.signature(estimator.fit).parameters.values()):
        return None
    if isinstance(members := getattr(estimator, "estimators", None), list):  # voting and stacking
        members = [member for _, member in members] + [getattr(estimator, "final_estimator", None)]
        takes = (weight_keyword(member) == WEIGHT_KEYWORD for member in members if hasattr(member, "fit"))
        return WEIGHT_KEYWORD if all(takes) else None
    is_search = hasattr(estimator, "refit") and hasattr(estimator, "estimator")
    return weight_keyword(estimator.estimator) if is_search else None


def warn_if_frozen(estimator: Any) -> None:
    if any(isinstance(part, FrozenEstimator) and is_classifier(part) for part in nested_parts(estimator)):
        notify(
            "A frozen classifier is not refitted, so leave-one-out is right only if it never saw these rows. If it "
            "did, pass it unfrozen."
        )


def _options(estimator: Any) -> dict[str, object]:
    """Its parameters, with those of the estimators inside it."""
    return dict(estimator.get_params()) if hasattr(estimator, "get_params") else {}


def nested_parts(estimator: Any) -> tuple[object, ...]:
    return estimator, *_options(estimator).values()


def _is_pipeline(estimator: object) -> bool:
    from sklearn.pipeline import Pipeline  # it loads scipy.stats, which would slow the start of every command

    return isinstance(estimator, Pipeline)


def has_pipeline(estimator: Any) -> bool:
    return any(map(_is_pipeline, nested_parts(estimator)))


def has_xgboost(estimator: Any) -> bool:
    return any(type(part).__module__.startswith("xgboost.") for part in nested_parts(estimator))


def _is_named(option: str, *names: str) -> bool:
    return option.rpartition("__")[2] in names
