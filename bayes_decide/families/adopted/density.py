"""A model of P(state | x), standing in for class densities."""

from typing import NoReturn

import numpy as np

from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.types import Labels, Table
from bayes_decide.data.training import Training
from bayes_decide.families.abilities import Discriminates
from bayes_decide.families.contract import Density


class AdoptedDensity(Density, Discriminates):
    """Its `log_likelihood` is log P(state | x) less the log of the state's share of the training rows.

    By Bayes' rule that is log p(x | state) less log p(x), a constant in each row, which no decision depends on.
    Whatever does depend on p(x) is refused here.
    """

    title = "an adopted model"
    block_rows = 1 << 30  # the user's code need not be safe in threads

    def check_proper(self) -> NoReturn:
        raise NotSupportedError(
            "An adopted model gives P(state | x), and has no p(x).",
            "Judge it by loo_trials() or held-out rows. For this call, fit class densities, such as model='auto'.",
        )

    def sample(self, state: int, n: int, rng: np.random.Generator, draw: int | None = None) -> Table:
        self.check_proper()

    def before_data(self, rows: Training) -> NoReturn:
        self.check_proper()

    def maximum(self, rows: Training) -> NoReturn:
        self.check_proper()

    def log_evidence(self, rows: Training) -> NoReturn:
        self.check_proper()

    def normals(self) -> NoReturn:
        self.check_proper()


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
