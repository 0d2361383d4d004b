"""Opening what was saved."""

from typing import cast

from bayes_decide.api.bandit import BayesBandit
from bayes_decide.api.base import with_fitted
from bayes_decide.api.classifier import BayesClassifier
from bayes_decide.api.density import DensityEstimator
from bayes_decide.api.regressor import BayesRegressor
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import PathLike
from bayes_decide.decision.rule import Rule
from bayes_decide.models.amounts.family import RegressionModel
from bayes_decide.models.catalog import Model
from bayes_decide.models.inference.builder import ModelFunction
from bayes_decide.storage.files import read_saved

type Saved = BayesClassifier | BayesRegressor | BayesBandit | DensityEstimator | Rule | Trials


@shows_progress("Loading")
def load(path: PathLike, model: Model | RegressionModel = None, *, class_prior: ModelFunction | None = None) -> Saved:
    """Open the estimator, rule or trials that `save` wrote, in this or any earlier release. The file runs no code.

    Parameters
    ----------
    path : str or path
        The model file.
    model : function, mapping, family or model, optional
        Your own code again, if the fit had any: a PyMC function, a kernel or a transform. Give the function, or
        whatever `model=` was at the fit. It must give the same densities and priors as it did then.
        After `from_pymc` or `from_bambi`, give the model; the file has its draws. For a scikit-learn classifier, give
        it with the same options; the file has its fit. Either must give the same probabilities as it did then.
    class_prior : function, optional
        Your class prior again, if it depends on given columns.

    Returns
    -------
    BayesClassifier, BayesRegressor, DensityEstimator, Rule or Trials
        What was saved, with the same labels and predictions.

    Examples
    --------
    >>> clf = bd.BayesClassifier("lda").fit([[1], [2], [3], [7], [8], [9]], list("aaabbb"))
    >>> clf.save("model.nc")
    >>> bd.load("model.nc").predict([[2.5], [6.5]]).tolist()
    ['a', 'b']
    """
    saved = read_saved(path, model, class_prior)
    if not isinstance(saved, tuple):
        return saved
    options, fitted = saved
    kind = {kind.__name__: kind for kind in (BayesClassifier, BayesRegressor, BayesBandit, DensityEstimator)}[
        options.pop("kind")
    ]
    return cast(Saved, with_fitted(kind(**options), fitted))
