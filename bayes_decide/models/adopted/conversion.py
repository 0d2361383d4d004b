"""Converting for an adopted estimator: our matrix to the user's table, and its fit to numbers for a model file."""

import io
import itertools
import zipfile
from typing import Any

import numpy as np
import pandas as pd

from bayes_decide.core.labels import label_array
from bayes_decide.core.types import Array, Label, Labels, Table, Vector
from bayes_decide.tables.coding import is_new_level
from bayes_decide.tables.schema import Schema
from bayes_decide.tables.training import Training

type Dtypes = tuple[str, ...] | str
"""The name of each feature's dtype in a frame, or of the one dtype of an array."""

_ORDERED = "ordered category"
_TRUSTED = (
    "collections.OrderedDict",
    "functools.partial",
    "lightgbm.basic.Booster",
    "numpy.dtype",
    "scipy.interpolate._bsplines.BSpline",
    "scipy.interpolate._bsplines._BSpline",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.calibration._TemperatureScaling",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.metrics._classification.accuracy_score",
    "sklearn.metrics._classification.balanced_accuracy_score",
    "sklearn.metrics._classification.brier_score_loss",
    "sklearn.metrics._classification.f1_score",
    "sklearn.metrics._classification.log_loss",
    "sklearn.metrics._classification.precision_score",
    "sklearn.metrics._classification.recall_score",
    "sklearn.metrics._dist_metrics.EuclideanDistance64",
    "sklearn.metrics._dist_metrics.ManhattanDistance64",
    "sklearn.metrics._ranking.average_precision_score",
    "sklearn.metrics._ranking.roc_auc_score",
    "sklearn.metrics._scorer._PassthroughScorer",
    "sklearn.metrics._scorer._Scorer",
    "sklearn.model_selection._split.StratifiedKFold",
    "sklearn.neighbors._ball_tree.BallTree",
    "sklearn.neighbors._kd_tree.KDTree",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.tree._tree.Tree",
    "sklearn.utils._bunch.Bunch",
    "sklearn.utils.validation.check_array",
    "xgboost.core.Booster",
)
"""What a fit adds to an estimator, beyond skops' own list of scikit-learn's estimators and NumPy's arrays."""
_HOLDERS_OF_ROWS = ("_fit_X", "support_vectors_", "X_", "X_fit_", "X_train_", "component_indices_")
"""The attributes in which scikit-learn keeps rows, or says which it kept."""


def dtypes_of(table: pd.DataFrame | Array, features: Labels) -> Dtypes:
    if not isinstance(table, pd.DataFrame):
        return str(table.dtype)
    kinds = (table[name].dtype for name in features)
    return tuple(_ORDERED if isinstance(kind, pd.CategoricalDtype) and kind.ordered else str(kind) for kind in kinds)


def text_as_categories(dtypes: Dtypes | None, levels: tuple[Labels | None, ...]) -> Dtypes | None:
    if not isinstance(dtypes, tuple):
        return dtypes
    is_text = (labels is not None and isinstance(labels[0], str) for labels in levels)
    return tuple("category" if text and kind != _ORDERED else kind for kind, text in zip(dtypes, is_text, strict=True))


def presented(x: Table, rows: Training, dtypes: Dtypes | None) -> pd.DataFrame | Array:
    """A copy of `x` in these dtypes. With None, numbers are floats and text is categories."""
    is_numeric = not len(rows.categorical)
    if dtypes is None:
        is_array = is_numeric and rows.features == tuple(range(x.shape[1]))
        return x.copy() if is_array else Schema.of(rows.features, rows.levels, named=True).decode(x.copy())
    if isinstance(dtypes, str):
        if is_numeric:
            return x.astype(_holding(x, dtypes))
        return np.asarray(presented(x, rows, (dtypes if dtypes == "bool" else "object",) * x.shape[1]))
    columns = zip(rows.features, x.T, rows.levels, dtypes, strict=True)
    return pd.DataFrame({name: _column(values, levels, dtype) for name, values, levels, dtype in columns})


def _column(values: Vector, levels: Labels | None, dtype: str) -> pd.Series:
    is_category = dtype in ("category", _ORDERED)
    if levels is None or dtype == "bool":
        return pd.Series(values).astype("category" if is_category else _holding(values, dtype))
    codes = np.nan_to_num(values, nan=-1).astype(np.intp)
    if (new := is_new_level(values)).any() and (stand_in := _unseen_label(levels)) is not None:
        codes[new], levels = len(levels), (*levels, stand_in)
    column = pd.Series(pd.Categorical.from_codes(codes, pd.Index(label_array(levels)), ordered=dtype == _ORDERED))
    return column if is_category else column.astype(object).astype(pd.api.types.pandas_dtype(dtype))


def _holding(values: Array, dtype: str) -> Any:
    """The dtype; or floats, if it is of integers or booleans and would lose a gap, a fraction or a large number."""
    kind = pd.api.types.pandas_dtype(dtype)
    if kind.kind not in "iub":
        return kind
    kept = values if isinstance(kind, np.dtype) else values[~np.isnan(values)]  # only pandas' own dtypes hold gaps
    with np.errstate(invalid="ignore"):
        return kind if np.array_equal(kept.astype(getattr(kind, "numpy_dtype", kind)), kept) else np.float64


def _unseen_label(levels: Labels) -> Label | None:
    """A label of the same type that is none of these. The matrix keeps only the fact that a row's own was new."""
    texts = [level for level in levels if isinstance(level, str)]
    if len(texts) == len(levels):
        return next(label for size in itertools.count(1) if (label := "?" * size) not in texts)
    numbers = [level for level in levels if isinstance(level, int | float) and not isinstance(level, bool)]
    return max(numbers) + 1 if len(numbers) == len(levels) else None


def pack(fitted: Any) -> Array:
    """A fitted estimator as numbers. skops writes it, and on loading builds only the types that it is told to trust."""
    from skops.io import dumps  # it loads all of scikit-learn

    archive = dumps(fitted)
    return np.frombuffer(bytes(-len(archive) % 8) + archive, "<i8")  # a zip archive is read from its end


def unpack(packed: Array, estimator: Any) -> Any:
    """`estimator` is the user's own, not fitted. The file may also name the classes and functions in it."""
    from skops.io import dumps, get_untrusted_types, loads

    fitted = loads(_archive(packed), trusted=[*_TRUSTED, *get_untrusted_types(data=dumps(estimator))])
    if type(fitted) is not type(estimator):
        raise ValueError(f"The file holds a {type(fitted).__name__}. Pass that as model=.")
    return fitted


def shows_rows(packed: Array, x: Table) -> bool:
    """Whether the estimator kept rows: by a known name, as a table as long as `x`, or as they are."""
    fine = x[x % 1 != 0]
    with zipfile.ZipFile(io.BytesIO(_archive(packed))) as archive:
        schema = archive.read("schema.json").decode()
        arrays = (np.load(io.BytesIO(archive.read(name))) for name in archive.namelist() if name.endswith(".npy"))
        return any(f'"{name}": {{' in schema for name in _HOLDERS_OF_ROWS) or any(
            (len(table) == len(x) and not _are_probabilities(table))
            or (table.shape[1] == x.shape[1] and np.isin(table, fine).mean() > 0.25)
            for table in arrays
            if table.ndim == 2 and table.size and table.dtype.kind in "fiub"
        )


def _are_probabilities(table: Array) -> bool:
    """As a forest keeps for its rows out of bag. They say no more than the left-out odds do."""
    return bool(np.isin(np.nansum(table, axis=1).round(9), (0, 1)).all() and (1.0 * table % 1).any())


def _archive(packed: Array) -> bytes:
    return packed.astype("<i8").tobytes()
