"""What `model=` may be, and the families that are made of others: naive Bayes, transformed and Student-t."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from bayes_decide.core.labels import listed, position, suggestion
from bayes_decide.core.notices import check_choice
from bayes_decide.core.types import Codes, Label, Labels
from bayes_decide.models.adopted.estimator import Adopted
from bayes_decide.models.adopted.libraries import check_estimator, library_of
from bayes_decide.models.contract import Block, Density, Family
from bayes_decide.models.discrete import Counts, NumberCoded
from bayes_decide.models.gaussian.family import Gaussian
from bayes_decide.models.histogram import Histogram
from bayes_decide.models.inference.builder import ModelFunction, feature_dim, scale_root
from bayes_decide.models.kde import KernelDensity
from bayes_decide.models.mixture import Mixture
from bayes_decide.models.neighbors import NearestNeighbors
from bayes_decide.models.product import NumericFamily, column_scope
from bayes_decide.models.pymc.family import PyMCModel
from bayes_decide.models.stack.family import Stack
from bayes_decide.models.transformed import MAP_NAMES, MapChoice, fit_transformed
from bayes_decide.tables.training import Training

if TYPE_CHECKING:
    from pytensor.tensor import TensorVariable

type ColumnKind = str | Family | ModelFunction
_KINDS = ("normal", "categorical", "bernoulli", "count")


class Classifier(Protocol):
    def fit(self, X: Any, y: Any, /) -> Any: ...

    def predict_proba(self, X: Any, /) -> Any: ...


type Model = str | Family | ModelFunction | Mapping[Any, ModelFunction] | Classifier
"""A name, a family, a PyMC function, one such function for each state, or a classifier like scikit-learn's."""


class NaiveBayes(NumericFamily):
    """Columns that are independent given the state, each with a model of its own.

    The named kinds of column are conjugate, and have exact posteriors. Text, category and boolean columns are
    always categorical.

    Parameters
    ----------
    columns : mapping, optional
        From a numeric column's name (or position, in an array) to its kind: "normal", "count" (Poisson),
        "bernoulli" (0 or 1), "categorical" (number codes), any family such as `bd.StudentT()`, or a PyMC function.
    default : str, family or function, default "normal"
        The kind of the numeric columns that `columns` does not name.

    Notes
    -----
    p(x | state) = Π p(xⱼ | state), over the columns j that were measured.

    The "normal" columns are `Gaussian("diagonal")`. A count's rate has an exponential prior around the column's
    mean, so its predictive is negative binomial. Categorical and Bernoulli columns have a uniform Dirichlet prior,
    which adds one row to each level.

    Examples
    --------
    >>> X = pd.DataFrame({"links": [0, 1, 0, 4, 6, 5], "known_sender": [True, True, False, False, False, False]})
    >>> y = ["ham", "ham", "ham", "spam", "spam", "spam"]
    >>> clf = bd.BayesClassifier(bd.NaiveBayes({"links": "count"})).fit(X, y)
    >>> clf.predict(pd.DataFrame({"links": [2, 2], "known_sender": [True, False]})).tolist()
    ['ham', 'spam']
    """

    takes_unlabeled = True
    merges_exactly = True

    def __init__(self, columns: Mapping[Any, ColumnKind] | None = None, *, default: ColumnKind = "normal") -> None:
        self.columns = columns
        self.default = default

    @property
    def independent_columns(self) -> bool:
        return True

    def check(self, rows: Training) -> None:
        for name, kind in (self.columns or {}).items():
            if rows.levels[position(name, rows.features, "column")] is not None and kind not in _KINDS[1:3]:
                raise ValueError(f"Column {name!r} is categorical, so it cannot be {kind!r}. Convert it to numbers.")
        for kind in [self.default, *(self.columns or {}).values()]:
            if not isinstance(kind, Family) and not callable(kind):
                check_choice("A column's kind, if not a family or a function,", kind, _KINDS)
            if rows.unlabeled is not None and not getattr(kind, "takes_unlabeled", isinstance(kind, str)):
                raise ValueError(f"{kind!r} cannot learn from unlabeled rows. Drop them, or use a conjugate kind.")

    def tunes_prior(self, features: Labels) -> bool:
        kind = (self.columns or {}).get(features[0], self.default)
        return not isinstance(kind, Family) or kind.tunes_prior(features)

    def check_mergeable(self) -> None:
        if not all(isinstance(kind, str) for kind in [self.default, *(self.columns or {}).values()]):
            super().check_mergeable()

    def check_takes_weights(self) -> None:
        for kind in [self.default, *(self.columns or {}).values()]:
            if isinstance(kind, Family):
                kind.check_takes_weights()
            elif callable(kind):
                PyMCModel(kind).check_takes_weights()

    def counted_columns(self, features: Labels) -> tuple[bool, ...]:
        return tuple((self.columns or {}).get(name, self.default) in ("categorical", "bernoulli") for name in features)

    def fit_numeric(self, rows: Training) -> Density:
        return Gaussian("diagonal").fit_numeric(rows)

    def numeric_blocks(self, rows: Training, columns: Codes) -> list[Block]:
        kinds = {column: (self.columns or {}).get(rows.features[column], self.default) for column in columns}
        normal = np.array([column for column, kind in kinds.items() if kind == "normal"], dtype=np.intp)
        blocks = super().numeric_blocks(rows, normal)
        for column in np.setdiff1d(columns, normal):
            density = _fit_column(kinds[column], rows.columns(column[None]))
            blocks.append(Block(column[None], density, column_scope(rows, column)))
        return blocks


def _fit_column(kind: ColumnKind, rows: Training) -> Density:
    if not isinstance(kind, str):
        return (kind if isinstance(kind, Family) else PyMCModel(kind)).fit(rows)
    if kind == "count":
        return Counts.fit(rows)
    values = np.unique(
        rows.x[~np.isnan(rows.x)] if rows.statistics is None else np.array(list(rows.statistics.tallies[0] or ()))
    )
    if kind == "bernoulli" and len(wrong := np.setdiff1d(values, [0, 1])):
        raise ValueError(f"Column {rows.features[0]!r} is Bernoulli, but holds {wrong[0]:g}. Use 'categorical'.")
    return NumberCoded.over(np.array([0.0, 1.0]) if kind == "bernoulli" else values, rows)


class Transformed(NumericFamily):
    """A family fitted to transformed columns, with densities that stay in the original units.

    Parameters
    ----------
    family : str, family or function, default "gaussian"
        Anything that `model=` takes.
    transform : {"yeo-johnson", "log", "logit"}, function or mapping, default "yeo-johnson"
        "yeo-johnson" takes any number, and its power is fitted, from 0 to 2. "log" needs values above 0, and
        "logit" values strictly between 0 and 1. A function takes an array, and must be strictly monotone. A
        mapping gives one of these for some numeric columns, and leaves the others as they are.

    Notes
    -----
    With z = g(x), the Jacobian is added: log p(x) = log p(z) + Σ log |g'(xⱼ)|, over the continuous columns j that
    were measured. The slope and the inverse of your own function are found numerically.

    `posterior_` and `to_pymc()` describe the transformed columns.

    Examples
    --------
    On skewed rows, a Gaussian of the logarithm has a lower log loss than a Gaussian. The two can be compared, as
    both are densities of x:

    >>> x = np.random.default_rng(0).lognormal(size=(200, 1))
    >>> models = [bd.Gaussian(), bd.Transformed("gaussian", "log")]
    >>> [round(bd.DensityEstimator(model).fit(x[:100]).log_loss(x[100:]), 1) for model in models]
    [1.7, 1.3]
    """

    def __init__(
        self, family: Model = "gaussian", transform: MapChoice | Mapping[Any, MapChoice] = "yeo-johnson"
    ) -> None:
        self.family = family
        self.transform = transform

    def check(self, rows: Training) -> None:
        if as_family(self.family).given_names:
            raise ValueError("Transformed would change the given columns too. Use pm.LogNormal, or standardize=True.")
        numeric = tuple(rows.features[column] for column in rows.numeric)
        for name, choice in self._choices(numeric).items():
            position(name, numeric, "numeric column")
            if not callable(choice):
                check_choice("transform, if not a function,", choice, MAP_NAMES)

    def fit_numeric(self, rows: Training) -> Density:
        return fit_transformed(as_family(self.family), self._choices(rows.features), rows)

    def _choices(self, features: Labels) -> Mapping[Label, MapChoice]:
        return self.transform if isinstance(self.transform, Mapping) else dict.fromkeys(features, self.transform)


@dataclass(frozen=True)
class StudentTFunction:
    def __call__(self, x: "TensorVariable") -> None:
        import pymc as pm

        feature = feature_dim(x)
        center = pm.Normal("center", 0, 2.5, dims=feature)
        nu = pm.Gamma("nu", 2, 0.1)
        root = scale_root("scale", x.type.shape[1])
        pm.Deterministic("spread", pm.math.sqrt((root**2).sum(axis=1)), dims=feature)
        pm.MvStudentT("rows", nu=nu, mu=center, chol=root, observed=x)


class StudentT(NumericFamily):
    """A multivariate Student-t for each state, with the weight of its tails learned, sampled by NUTS.

    Outliers move it far less than they move a Gaussian.

    Parameters
    ----------
    draws : int, default 500
        The draws that each chain keeps, at least 4.
    tune : int, default 500
        The warm-up steps of each chain, which are discarded.
    chains : int, default 4
        The number of chains.
    target_accept : float, default 0.85
        The acceptance rate that the step size is tuned to. Raise it if draws diverge.
    progress_bar : bool, default True
        Show nutpie's progress.
    sampler_options : mapping, optional
        Further arguments for `nutpie.sample`, which override those above. The seed is not among them: it comes
        from the estimator's `random_state`.

    Notes
    -----
    The parameters `center`, `spread` and `nu` describe the standardized columns. Their priors are Normal(0, 2.5)
    for each center, inverse-gamma(1, 0.2) for each spread, and gamma with shape 2 and rate 0.1 for the degrees of
    freedom `nu`. The correlations are LKJ(2).

    References
    ----------
    Gelman, A. et al. (2013). Bayesian Data Analysis, 3rd edition, chapter 17. CRC Press.

    Examples
    --------
    One wild row pulls the mean to about 1, but the fitted density still peaks near 0:

    >>> x = np.append(np.random.default_rng(0).normal(size=30), 35)[:, None]
    >>> density = bd.DensityEstimator(bd.StudentT(progress_bar=False), random_state=0).fit(x)
    >>> int(density.score_samples([[0.0], [1.0], [2.0]]).argmax())
    0
    """

    def __init__(
        self,
        *,
        draws: int = 500,
        tune: int = 500,
        chains: int = 4,
        target_accept: float = 0.85,
        progress_bar: bool = True,
        sampler_options: Mapping[str, object] | None = None,
    ) -> None:
        self.draws = draws
        self.tune = tune
        self.chains = chains
        self.target_accept = target_accept
        self.progress_bar = progress_bar
        self.sampler_options = sampler_options

    def fit_numeric(self, rows: Training) -> Density:
        return PyMCModel(StudentTFunction(), standardize=True, **self.get_params()).fit_numeric(rows)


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
