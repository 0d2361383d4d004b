"""A fitted estimator as numbers for a model file. skops writes it, and builds only the types that it is told."""

import io
import zipfile
from typing import Any

import numpy as np

from bayes_decide.core.types import Array, Table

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


def pack(fitted: Any) -> Array:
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
