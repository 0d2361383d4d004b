"""The options of the stack, and its fit."""

import numpy as np

from bayes_decide.core.blocks import serial_blas
from bayes_decide.core.notices import notify
from bayes_decide.core.options import check_count
from bayes_decide.data.training import Training
from bayes_decide.families.compose.product import fit_screened
from bayes_decide.families.contract import Density, Family
from bayes_decide.families.stack.density import Deferred, StackDensity
from bayes_decide.families.stack.learning import learn
from bayes_decide.families.stack.reference import Reference


class Stack(Family):
    """Trees, regressions, Gaussians and kernels, pooled with weights that are fitted on rows that they left out.

    This is `model="auto"`. The members are boosted trees, a random forest, linear and additive logistic regressions,
    Student-t Gaussians, kernel discriminants and, with many states, kernel densities. Those that earn no weight are
    dropped, and the fitted estimator's `members_` gives the weights of the rest.

    Parameters
    ----------
    kernel_rows : int, default 2000
        The most rows behind the kernels, each of which sits on a blend of three. With 0 there are no kernels.
    weight_rows : int, default 10000
        The most rows that the weights are fitted on. The trees learn from all the rows.
    draws : int, default 40
        The number of draws behind an interval. They come from how the members vary over the folds, and from how
        much they disagree.

    Notes
    -----
    The members' log probabilities are compressed and pooled log-linearly into P(state | x), with ridge-penalized
    weights that are not negative. Weights that do not carry over to other folds are shrunk away.

    The joint is p_ref(x) P(state | x), where p_ref is a normalized mixture of proper members: two Gaussians and a
    kernel density. It integrates to one, and each state's density does so only roughly.

    A gap is evidence in a column where the training rows show that it is. Any other gap is integrated out, over
    the values of similar rows.

    Examples
    --------
    The state is whether two columns have the same sign, which no straight boundary can tell:

    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> clf = bd.BayesClassifier(bd.Stack()).fit(X, X[:, 0] * X[:, 1] > 0)
    >>> clf.predict([[1, 1], [-1, -1], [1, -1], [-1, 1]]).tolist()
    [True, True, False, False]
    """

    learns_gaps = True
    weighs_states_apart = True

    def __init__(self, *, kernel_rows: int = 2000, weight_rows: int = 10_000, draws: int = 40) -> None:
        self.kernel_rows = kernel_rows
        self.weight_rows = weight_rows
        self.draws = draws

    def fit(self, rows: Training) -> Density:
        check_count("kernel_rows", self.kernel_rows, least=0)
        for name in ("weight_rows", "draws"):
            check_count(name, getattr(self, name), least=2)
        if len(rows.states) > 1 and rows.groups is not None and 0.5 < np.bincount(rows.groups).max() / len(rows.x) < 1:
            notify(
                "One group holds most of the rows. The stack trusts only what carries over from group to group, so it "
                "may learn little. Split that group, or fit without groups=."
            )
        with serial_blas():
            return fit_screened(self._fit, rows)

    def _fit(self, rows: Training) -> Density:
        if len(rows.states) == 1:
            return Reference.fit(rows, self.kernel_rows)
        predictor = learn(rows, self.kernel_rows, self.weight_rows, self.draws)
        return StackDensity(predictor, Deferred(rows, self.kernel_rows))

    def check_mergeable(self) -> None:
        return

    def check_takes_weights(self) -> None:
        return
