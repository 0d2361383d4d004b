"""The call that every estimator with a policy has for short rules."""

from bayes_decide.api.base import Estimator
from bayes_decide.core.types import FrameLike
from bayes_decide.decision.policy import LossLike
from bayes_decide.fitted.decisions import ready_policy
from bayes_decide.fitted.short_rules import ShortRules
from bayes_decide.fitted.simplify import LEAVES, simplify
from bayes_decide.fitted.training_table import with_training_table


class Simplifying(Estimator):
    def simplify(
        self, leaves: int = LEAVES, *, loss: LossLike | None = None, data: FrameLike | None = None
    ) -> ShortRules:
        """Find the few rules that cost least, for a database or a card on the wall.

        Parameters
        ----------
        leaves : int, default 8
            The most rules. One that would save too little to be sure of is left out.
        loss : Loss or Policy, optional
            By default the estimator's own. It must list its actions, and its costs may vary by row.
        data : DataFrame, optional
            The training table again: for the columns of the costs, or for a model that was saved without its rows.

        Returns
        -------
        ShortRules
            With `predict`, `to_sql`, and as `excess_risk` what they cost over the full model.

        Notes
        -----
        The rules are a tree over the features and the columns of the costs. They do not name what the model derives
        from dates and text, nor durations. The search is local, so a better tree may exist.

        For `excess_risk`, the model and the rules are found again without each fold of the rows, and judged on that
        fold. So a PyMC model is sampled five more times. A capacity or a budget is kept on average. Any other rule of
        the policy is not followed, and a notice says so.

        References
        ----------
        Carreira-Perpiñán, M. Á. and Tavallali, P. (2018). Alternating optimization of decision trees, with application
        to learning sparse oblique trees. NeurIPS 31.
        """
        model = with_training_table(self._fitted, data)
        return simplify(model, ready_policy(model, loss), leaves)
