"""The plots that take an estimator."""

from dataclasses import replace
from typing import Literal

from matplotlib.axes import Axes

from bayes_decide.api.base import fitted_model
from bayes_decide.api.classifier import BayesClassifier
from bayes_decide.api.regressor import BayesRegressor
from bayes_decide.core.plotting import axes
from bayes_decide.core.types import Label
from bayes_decide.decision.policy import LossLike, Policy, RuleLike
from bayes_decide.fitted.boundaries import check_has_boundary
from bayes_decide.fitted.decisions import ready_policy
from bayes_decide.fitted.model import ClassPriorOption
from bayes_decide.fitted.regression import FittedRegression
from bayes_decide.report.plots.features import draw_densities, draw_regions, draw_regression


def _drawn_policy(
    clf: BayesClassifier, loss: LossLike | None, class_prior: ClassPriorOption, rule: RuleLike | None
) -> Policy:
    """Without its action for novel rows, as a picture shows only some of the columns."""
    check_has_boundary(policy := ready_policy(fitted_model(clf), loss, class_prior=class_prior, rule=rule))
    return replace(policy, novel=None)


def plot_densities(
    clf: BayesClassifier,
    feature: Label | None = None,
    *,
    loss: LossLike | None = None,
    class_prior: ClassPriorOption = None,
    rule: RuleLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each state's p(x, state) along one feature, with the thresholds at which the action changes.

    The other features are integrated out. A state's curve is shaded where the action taken is not the best one for
    that state, so under zero-one loss the shaded areas add up to the error rate of deciding on this feature alone.

    Parameters
    ----------
    clf : BayesClassifier
        A fitted classifier.
    feature : label, optional
        The numeric column to draw along. It may be left out if the model has only one.
    loss : Loss or Policy, optional
        By default the rule's, then the classifier's own, and then zero-one. Its costs may not vary by row.
    class_prior : str, mapping or ClassPrior, optional
        In place of the classifier's own.
    rule : Rule, optional
        Draw the actions of this rule, such as `bd.minimax` gives, in place of those of least expected loss.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    plot_regions : Draw the actions over two features.

    Examples
    --------
    >>> y = np.repeat(["healthy", "ill"], 100)
    >>> X = pd.DataFrame({"marker": np.random.default_rng(0).normal(2 * (y == "ill"))})
    >>> ax = bd.plot_densities(bd.BayesClassifier("lda").fit(X, y))
    >>> [action.get_text() for action in ax.texts]  # from left to right
    ['healthy', 'ill']
    >>> round(float(ax.lines[-1].get_xdata()[0]), 1)  # the threshold, midway between the means
    1.0
    """
    return draw_densities(fitted_model(clf), feature, _drawn_policy(clf, loss, class_prior, rule), axes(ax))


def plot_regions(
    clf: BayesClassifier,
    features: tuple[Label, Label] | None = None,
    *,
    loss: LossLike | None = None,
    class_prior: ClassPriorOption = None,
    rule: RuleLike | None = None,
    interval: float | Literal["auto"] | None = "auto",
    ax: Axes | None = None,
) -> Axes:
    """Draw the regions in which each action is taken, over two features, with the training rows.

    The other features are integrated out. Given columns, and all of an adopted model's, are instead held at their
    median or commonest value, as the label says. At most 600 training rows are drawn, and a model that holds none
    shows simulated ones.

    Parameters
    ----------
    clf : BayesClassifier
        A fitted classifier.
    features : tuple of two labels, optional
        The numeric columns for the horizontal and the vertical axis. They may be left out if the model has only two.
    loss : Loss or Policy, optional
        By default the rule's, then the classifier's own, and then zero-one.
    class_prior : str, mapping or ClassPrior, optional
        In place of the classifier's own.
    rule : Rule, optional
        Draw the actions of this rule, such as `bd.minimax` gives, in place of those of least expected loss.
    interval : float, "auto" or None, default "auto"
        Hatch where no action is the best with this posterior probability. None leaves the hatching out. "auto" is
        0.9 if the model has posterior draws and no other features, and there is no `rule`. Otherwise it is None, as
        integrating features out for every draw can take minutes.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    plot_densities : Draw the densities and thresholds along one feature.

    Examples
    --------
    >>> y = np.repeat([0, 1], 50)
    >>> X = np.random.default_rng(0).normal(2 * y[:, None], size=(100, 2))
    >>> ax = bd.plot_regions(bd.BayesClassifier("lda").fit(X, y), interval=None)
    >>> [entry.get_text() for entry in ax.get_legend().get_texts()]
    ['Decide 0', 'Decide 1', '0', '1']
    """
    return draw_regions(fitted_model(clf), features, _drawn_policy(clf, loss, class_prior, rule), interval, axes(ax))


def plot_regression(regressor: BayesRegressor, *, interval: float | None = 0.9, ax: Axes | None = None) -> Axes:
    """Draw a regression on one feature: the training rows, the predictive mean and its interval.

    Parameters
    ----------
    regressor : BayesRegressor
        Fitted on a single feature. At most 600 of its training rows are drawn.
    interval : float or None, default 0.9
        The probability of the equal-tailed band, or None for no band. It covers a new observation: both the noise
        and the parameters.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> x = np.linspace(0, 1, 30)
    >>> t = np.random.default_rng(0).normal(np.sin(2 * np.pi * x), 0.2)
    >>> ax = bd.plot_regression(bd.BayesRegressor(bd.Polynomial(3)).fit(x[:, None], t))
    >>> ax.get_legend_handles_labels()[1]
    ['Training rows', 'Predictive mean', '90% interval']
    """
    return draw_regression(FittedRegression(fitted_model(regressor)), interval, axes(ax))
