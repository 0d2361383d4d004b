"""A regression as a family with one state, so that all that is built on a fitted model serves amounts too."""

from dataclasses import dataclass, replace
from typing import NoReturn, cast

import numpy as np

from bayes_decide.core.notices import NotSupportedError, check_choice, notify
from bayes_decide.core.types import Label, Labels, Table, Vector
from bayes_decide.models.abilities import Discriminates
from bayes_decide.models.amounts.curve import StackCurve
from bayes_decide.models.amounts.fitting import fit_stack
from bayes_decide.models.contract import Family
from bayes_decide.models.inference.builder import ModelFunction
from bayes_decide.models.inference.nuts import is_prior_only
from bayes_decide.models.polynomial import Polynomial
from bayes_decide.models.pymc.family import PyMCModel
from bayes_decide.models.regression import Curve, fit_sampled
from bayes_decide.tables.training import Training

type RegressionModel = str | Polynomial | PyMCModel | ModelFunction | None
_USE_AUTO = "or use model='auto'"


class CurveFamily(Family):
    learns_gaps = True

    def __init__(self, model: RegressionModel) -> None:
        self.model = model

    @property
    def is_auto(self) -> bool:
        return self.model is None or isinstance(self.model, str)

    @property
    def derives_features(self) -> bool:
        return self.is_auto

    @property
    def is_quick(self) -> bool:
        """Whether the fit takes far less time than a search for near copies."""
        return isinstance(self.model, Polynomial)

    def check_takes_weights(self) -> None:
        if not self.is_auto:
            raise NotSupportedError(
                "This regression cannot use sample_weight, other than small whole counts.", "Use model='auto'."
            )

    def fit(self, rows: Training, actions: Labels = ()) -> "CurveDensity":
        """With `actions`, the last feature is each row's place among them."""
        if isinstance(self.model, str):
            check_choice("A regressor's model, if it is a name,", self.model, ("auto",))
        if self.is_auto:
            return CurveDensity(fit_stack(rows), rows.features)
        if len(rows.categorical):
            raise ValueError(
                f"Column {rows.features[rows.categorical[0]]!r} is categorical. Code it as numbers, {_USE_AUTO}."
            )
        if rows.censored is not None:
            raise NotSupportedError("This regression cannot learn from censored rows.", "Use model='auto'.")
        check_complete(rows.x, rows.features)
        both, model = with_amount(rows), self.model
        curve: Curve
        if isinstance(model, Polynomial):
            curve = model.fit(both)
        else:
            curve = fit_sampled(
                model if isinstance(model, PyMCModel) else PyMCModel(cast(ModelFunction, model)), both, actions
            )
        for record in [] if is_prior_only() else curve.convergence(both):
            if problems := record.problems("bad"):
                notify(f"The fit is bad, and so may be its decisions: {'; '.join(problems)}.", even_if_quiet=True)
        return CurveDensity(curve, rows.features)


@dataclass(frozen=True, eq=False)
class CurveDensity(Discriminates):
    """The one state is certain. All that the model knows is in its `predictive`."""

    curve: Curve
    features: Labels

    title = "a regression"
    is_calibrated = True

    @property
    def shares(self) -> Vector:
        return np.ones(1)

    @property
    def holds_rows(self) -> bool:
        return self.curve.holds_rows

    @property
    def method(self) -> str:
        return self.curve.method

    def log_likelihood(self, x: Table) -> Table:
        if not isinstance(self.curve, StackCurve):
            check_complete(x, self.features)
        return np.zeros((len(x), 1))

    def without_rows(self, rows: Training) -> "CurveDensity":
        return replace(self, curve=self.curve.without_rows(with_amount(rows)))

    def prior_fingerprint(self) -> Vector:
        return self.curve.prior_fingerprint()

    def new_levels(self) -> dict[Label, str]:
        return {}

    def refuse(self) -> NoReturn:
        raise NotSupportedError("A regression gives p(t | x), and has no p(x).", "Fit a bd.DensityEstimator for that.")


def with_amount(rows: Training) -> Training:
    """The rows as a curve takes them, with t as the last column."""
    x = np.column_stack([rows.x, np.zeros(len(rows.x)) if rows.amount is None else rows.amount])
    return replace(rows, x=x, states=("all",), features=(*rows.features, "<t>"), levels=(*rows.levels, None))


def check_complete(x: Table, features: Labels) -> None:
    if np.isnan(x).any():
        row, column = np.argwhere(np.isnan(x))[0]
        raise ValueError(
            f"Column {features[column]!r} is NaN at position {row}. This regression has no model of x to integrate it "
            f"out with; fill or drop those rows, {_USE_AUTO}."
        )
