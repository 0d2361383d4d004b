"""What `model=` may be."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from bayes_decide.core.labels import listed, suggestion
from bayes_decide.families.adopted.density import library_of
from bayes_decide.families.adopted.estimator import Adopted, check_estimator
from bayes_decide.families.catalog.naive_bayes import NaiveBayes
from bayes_decide.families.contract import Family
from bayes_decide.families.gaussian.family import Gaussian
from bayes_decide.families.mixture.family import Mixture
from bayes_decide.families.nonparametric.histogram import Histogram
from bayes_decide.families.nonparametric.kde import KernelDensity
from bayes_decide.families.nonparametric.neighbors import NearestNeighbors
from bayes_decide.families.pymc.family import PyMCModel
from bayes_decide.families.pymc.student_t import StudentT
from bayes_decide.families.stack.family import Stack
from bayes_decide.inference.builder import ModelFunction


class Classifier(Protocol):
    def fit(self, X: Any, y: Any, /) -> Any: ...

    def predict_proba(self, X: Any, /) -> Any: ...


type Model = str | Family | ModelFunction | Mapping[Any, ModelFunction] | Classifier
"""A name, a family, a PyMC function, one such function for each state, or a classifier like scikit-learn's."""

NAMED: dict[str, Callable[[], Family]] = {
    "auto": Stack,
    "gaussian": Gaussian,
    "lda": lambda: Gaussian("shared"),
    "naive_bayes": NaiveBayes,
    "student_t": StudentT,
    "mixture": Mixture,
    "kde": KernelDensity,
    "knn": NearestNeighbors,
    "histogram": Histogram,
}


def as_family(model: Model) -> Family:
    if isinstance(model, Family):
        return model
    if isinstance(model, str):
        if model not in NAMED:
            raise ValueError(f"There is no model {model!r}; the names are {listed(NAMED)}.{suggestion(model, NAMED)}")
        return NAMED[model]()
    if isinstance(model, type):
        raise TypeError(f"model= takes an object, not the class. Write {model.__name__}().")
    if library := library_of(model):
        raise TypeError(
            f"model= is fitted afresh. For a {library} model that you have sampled, use "
            f"bd.BayesClassifier.from_{library.lower()}(model, trace)."
        )
    if hasattr(model, "fit"):
        check_estimator(model)
        return Adopted(model)
    if callable(model) or isinstance(model, Mapping):
        return PyMCModel(model)
    raise TypeError(
        f"model= must be a name, a family such as bd.Gaussian(), or a function f(x) that declares PyMC variables, "
        f"or a classifier with fit and predict_proba; got {type(model).__name__}."
    )
