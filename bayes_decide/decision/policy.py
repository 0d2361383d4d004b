"""A policy: all that turns beliefs into decisions."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, TypedDict, Unpack, cast

from bayes_decide.core.amount_costs import AMOUNT
from bayes_decide.core.class_prior import ClassPrior, read_class_prior
from bayes_decide.core.labels import is_one_label, listed
from bayes_decide.core.loss import Loss, amount_costs, check_loss, has_row_arrays, is_free, loss_columns
from bayes_decide.core.notices import check_choice, check_count, check_fraction
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Label, Labels
from bayes_decide.decision.amounts import as_loss
from bayes_decide.decision.budget import Budget, BudgetLike, as_budgets, budget_columns, check_budget
from bayes_decide.decision.capacity import CapacityLike, CapacityRule, capacity_rule
from bayes_decide.decision.cross_fitting import rule_from
from bayes_decide.decision.minimax import empirical_rule, minimax
from bayes_decide.decision.periods import PeriodsLike
from bayes_decide.decision.posterior.linear_loss import LinearLoss
from bayes_decide.decision.rule import Rule

type RuleLike = Rule | str | Callable[[Trials], Rule]
"""A rule; "bayes" or "minimax"; or a function that makes a rule from `Trials`, which are scored rows of known state."""

_NEED_A_LOSS: tuple[object, ...] = (minimax, empirical_rule)
_LIMITS = ("capacity", "budget", "per", "batch")
NOVELTY_LEVEL = 0.001
"""As a keyword's default, this very object stands for "not given"."""


class _Frozen(Mapping[Any, Any]):
    """A copy of a user's mapping that nothing can change. Unlike a `MappingProxyType`, it can be pickled."""

    def __init__(self, given: Any) -> None:
        self._items = {key: _Frozen(value) if hasattr(value, "items") else value for key, value in given.items()}

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr(self._items)


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """A way of deciding: the loss, the rule and the limits.

    Give it to a classifier as `policy=`, and every call, report and command follows it, from a saved file too. It is
    also taken in place of a loss, as in `bd.risk(trials, policy)` and `bd.decide(probability, policy)`.

    Parameters
    ----------
    loss : Loss
        The cost of each action in each state.
    rule : Rule, {"bayes", "minimax"} or callable, optional
        By default, or with "bayes", each row gets its action of least expected loss. "minimax", or a function that
        makes a `Rule` from trials, is fitted on left-out rows.
    class_prior : mapping, str or ClassPrior, optional
        The mix of states where the policy is used. It moves the probabilities, and weighs the states in a risk.
    capacity : mapping, optional
        The most rows that some actions may take, as in `{"review": 50}`. See `capacity_rule`. Not with `rule`.
    budget : Budget or list of Budget, optional
        Totals that the actions may use, such as money. `per` and `batch` apply to them as to a capacity.
    per : label, list of labels or array_like, optional
        The capacity holds for each value of this column, such as each day.
    batch : int, optional
        The number of rows that the capacity is for, where `per` does not say. With neither, it is for all the rows
        of one call, however many they are.
    novel : label, optional
        The action for rows that are unlike anything seen. A risk needs its cost, so list it among the loss's actions.
    novelty_level : float, default 0.001
        A row is novel if its `novelty` is at most this.

    See Also
    --------
    risk : What a policy costs, and what it saves against the decisions of today.

    Notes
    -----
    A call's own keywords replace parts of a policy for that call: `capacity={}` and `budget=[]` lift its limits, and
    `rule="bayes"`
    its rule. `dataclasses.replace(policy, batch=500)` makes a changed copy.

    With `batch`, `decide` gives each run of that many rows its own places, and rows that are left over share those
    of the last run. So a call with fewer rows has all of one batch's places. `bd.risk` deals the trials at random
    into batches of that size, so it promises what such batches will cost, however many trials there are.

    Examples
    --------
    One review for every three rows:

    >>> loss = bd.Loss.by_action({"pass": {"fraud": 100, "ok": 0}, "review": {"fraud": 5, "ok": 5}})
    >>> policy = bd.Policy(loss, capacity={"review": 1}, batch=3)
    >>> bd.decide([0.2, 0.6, 0.3, 0.1, 0.01, 0.02], policy, positive="fraud").decision.values.tolist()
    ['pass', 'review', 'pass', 'review', 'pass', 'pass']
    """

    loss: Loss
    _: KW_ONLY
    rule: RuleLike | None = None
    class_prior: Any = None
    capacity: CapacityLike | None = None
    budget: BudgetLike | None = None
    per: PeriodsLike | None = None
    batch: int | None = None
    novel: Label | None = None
    novelty_level: float = NOVELTY_LEVEL

    def __post_init__(self) -> None:
        object.__setattr__(self, "loss", as_loss(self.loss))
        check_loss(self.loss)
        if amount_costs(self.loss):
            self._check_for_amounts()
        if isinstance(self.rule, str):
            check_choice("rule, if it is a name,", self.rule, ("bayes", "minimax"))
        elif not (self.rule is None or isinstance(self.rule, Rule) or callable(self.rule)):
            raise TypeError(
                f"rule must be a bd.Rule such as bd.minimax(trials, loss), 'minimax', or a function of trials; got "
                f"{type(self.rule).__name__}."
            )
        if any(self.rule is maker for maker in _NEED_A_LOSS):
            raise TypeError(
                "A function given as rule= takes the trials alone. Use 'minimax', or a lambda with the loss."
            )
        if self.rule == "bayes":
            object.__setattr__(self, "rule", None)
        for name in ("capacity", "class_prior"):
            if isinstance(value := getattr(self, name), Mapping):
                object.__setattr__(self, name, _Frozen(value))
        if self.budget is not None and not isinstance(self.budget, Budget):
            object.__setattr__(self, "budget", as_budgets(self.budget))
        is_limited = self.capacity is not None or self.budget is not None
        if not is_limited and (self.per is not None or self.batch is not None):
            what = "batch= says how many rows a capacity is for" if self.per is None else "per= says where limits apply"
            raise ValueError(f"{what}. Give capacity= or budget= too, or drop it.")
        if is_limited:
            self._check_limits()
        if self.novel is not None:
            check_fraction("novelty_level", self.novelty_level)
            if has_limits(self):
                raise ValueError(
                    "novel= could break a capacity or a budget. Set aside the rows of low clf.novelty(X) first."
                )

    def _check_for_amounts(self) -> None:
        if self.class_prior is not None or self.novel is not None or not isinstance(self.rule, CapacityRule | None):
            raise ValueError(
                "rule=, class_prior= and novel= are for classes, and this loss is for an amount. Drop them."
            )
        if self.capacity and is_free(self.loss):
            raise ValueError(
                "A capacity counts the rows that take an action, and here the action is any number. List them."
            )

    def _check_limits(self) -> None:
        if self.batch is not None:
            check_count("batch", self.batch)
            if self.per is not None:
                raise ValueError("per= and batch= both say which rows share a capacity. Give one of them.")
        for budget in as_budgets(self.budget):
            check_budget(budget, self.loss, self.per is not None)
        if _limits_as_rule(self) is None:
            for name in _LIMITS:
                object.__setattr__(self, name, None)
        elif self.rule is not None:
            raise ValueError(
                "Give rule= or capacity=, not both, and likewise budget=: a limit would break the rule's own promise. "
                "To lift one that the policy has, add rule='bayes', capacity={} or budget=[] (--rule bayes, "
                "--capacity none, --budget none)."
            )

    def __repr__(self) -> str:
        parts = {field.name: value for field in fields(self)[1:] if (value := getattr(self, field.name)) is not None}
        if self.novel is None:
            del parts["novelty_level"]
        shown = (f"{name}={' '.join(repr(value).split())}" for name, value in parts.items())
        return f"Policy({', '.join([repr(self.loss), *shown])})"


type LossLike = Loss | Policy | LinearLoss | str
"""A loss is short for the policy of least expected loss under it."""


class PolicyKeywords(TypedDict, total=False):
    """The keywords with which one call replaces parts of a policy."""

    rule: RuleLike | None
    class_prior: Any
    capacity: CapacityLike | None
    budget: BudgetLike | None
    per: PeriodsLike | None
    batch: int | None
    novel: Label | None
    novelty_level: float


def as_policy(
    given: LossLike | None, own: LossLike | None = None, states: Labels = (), **keywords: Unpack[PolicyKeywords]
) -> Policy:
    """The policy of one call: the `given` one, or else the model's `own`, with the call's keywords in place.

    The loss is the first that there is of: the given one, that of a `rule=`, the model's own, and zero-one.
    """
    changes: dict[str, Any] = {name: value for name, value in keywords.items() if value is not None}
    if changes.get("novelty_level") is NOVELTY_LEVEL:
        del changes["novelty_level"]
    if isinstance(given, Policy):
        return _changed(given, changes)
    loss = getattr(changes.get("rule"), "loss", None) if given is None else given
    if isinstance(own, Policy):
        return _changed(own, changes if loss is None else changes | {"loss": loss})
    loss = own if loss is None else loss
    loss = "squared" if loss is None and states == AMOUNT else loss
    return Policy(Loss.zero_one(states) if loss is None and states else cast(Loss, loss), **changes)


def _changed(policy: Policy, changes: dict[str, Any]) -> Policy:
    if isinstance(rule := policy.rule, CapacityRule) and changes.keys() & set(_LIMITS):
        policy = replace(
            policy, rule=None, capacity=dict(rule.limits), budget=rule.budgets, per=rule.per, batch=rule.batch
        )
    if isinstance(changes.get("rule"), CapacityRule):
        changes = dict.fromkeys(_LIMITS) | changes
    elif "per" in changes or "batch" in changes:  # either replaces the other
        changes = {"per": None, "batch": None} | changes
    if "loss" in changes and "capacity" not in changes:
        changes["loss"] = as_loss(changes["loss"])
        check_loss(changes["loss"])
        if lost := [action for action in policy.capacity or () if action not in changes["loss"].actions]:
            raise ValueError(
                f"The policy limits the action {listed(lost)}, which this loss does not have. Lift the limit with "
                "capacity={} (--capacity none), or give another."
            )
    return replace(policy, **changes) if changes else policy


def loss_of(given: LossLike | None) -> Loss | None:
    """The loss itself, or that of a policy."""
    loss: Loss | None = given.loss if isinstance(given, Policy) else as_loss(given)
    return loss


def plain_loss(given: LossLike, purpose: str) -> Loss:
    """The loss, for a call that is about the least expected loss alone."""
    if isinstance(given, Policy) and not (is_plain(given) and given.class_prior is None):
        raise ValueError(
            f"{purpose} takes the action of least expected loss, and cannot follow a policy's rule, class prior, "
            "capacity or novel action. Give it policy.loss."
        )
    return as_policy(given).loss


def fitted_policy(policy: Policy, trials: Callable[[], Trials]) -> Policy:
    """The policy with its rule made, if that is still to do. Only then are the trials asked for."""
    if policy.rule is None or isinstance(policy.rule, Rule):
        return policy
    make = policy.rule if callable(policy.rule) else lambda trials: minimax(trials, policy.loss)
    return replace(policy, rule=rule_from(make, trials()))


def effective_rule(policy: Policy) -> Rule | None:
    """The rule that chooses the actions, with any capacity as one. None stands for the least expected loss."""
    if policy.rule is None or isinstance(policy.rule, Rule):
        return policy.rule or _limits_as_rule(policy)
    raise ValueError(
        "This rule is made from trials, and there are none here. Use a fitted classifier's policy_, or make the rule "
        "first, as with bd.minimax(trials, loss)."
    )


def _limits_as_rule(policy: Policy) -> CapacityRule | None:
    if policy.capacity is None and not policy.budget:
        return None
    rule = capacity_rule(policy.loss, {} if policy.capacity is None else policy.capacity, per=policy.per)
    return (
        replace(rule, batch=policy.batch, budgets=as_budgets(policy.budget)) if rule.limits or policy.budget else None
    )


def named_columns(given: Loss | Policy, exists: Callable[[str], bool]) -> tuple[str, ...]:
    """The columns that the costs and any budgets need, from rows that have those for which `exists` is true."""
    if isinstance(given, Loss):
        return loss_columns(given, exists)
    budgets = limits.budgets if (limits := limits_of(given)) else ()
    of_budgets = (name for budget in budgets for name in budget_columns(budget, exists))
    return tuple(dict.fromkeys([*loss_columns(given.loss, exists), *of_budgets]))


def limits_of(policy: Policy) -> CapacityRule | None:
    """The policy's capacity, whether it was given as `capacity` or as a rule."""
    return policy.rule if isinstance(policy.rule, CapacityRule) else _limits_as_rule(policy)


def has_limits(policy: Policy) -> bool:
    """Whether a row's action depends on the other rows that are decided with it."""
    return policy.capacity is not None or policy.budget is not None or isinstance(policy.rule, CapacityRule)


def is_plain(policy: Policy) -> bool:
    """Whether every row gets its action of least expected loss."""
    return policy.rule is None and not has_limits(policy) and policy.novel is None


def period_columns(policy: Policy) -> Labels:
    """The columns that say which rows share a capacity."""
    per = policy.rule.per if isinstance(policy.rule, CapacityRule) else policy.per
    if per is not None and is_one_label(per):
        return (per,)
    return tuple(per) if isinstance(per, list) and len(set(per)) == len(per) else ()  # labels of rows would repeat


def class_prior_for(policy: Policy, trials: Trials) -> ClassPrior | None:
    """The policy's class prior, if it has one. "empirical" is the mix of these trials."""
    if policy.class_prior is None:
        return None
    return read_class_prior(policy.class_prior, trials.states, trials.state_weight)


def check_takes_class_prior(policy: Policy) -> None:
    """Refuse a class prior that the policy's rule would ignore."""
    if (
        policy.class_prior is not None
        and (rule := effective_rule(policy)) is not None
        and not rule._follows_class_prior
    ):
        raise ValueError(
            "This rule takes no class_prior=: it fixes its own threshold. Drop one of the two, or make the rule for "
            "that mix of states, as in bd.empirical_rule(trials, loss, class_prior=...). To see what the rule costs "
            "under one mix for all rows, use bd.risk(trials, loss, rule=rule, class_prior=...)."
        )


def check_novel_has_cost(policy: Policy) -> None:
    if policy.novel is not None and policy.novel not in policy.loss.actions:
        raise ValueError(
            f"The policy gives novel rows the action {policy.novel!r}, which has no cost: the loss has only "
            f"{listed(policy.loss.actions)}. Add it to the loss."
        )


def check_reusable(given: LossLike | None) -> None:
    """Refuse, as a classifier's own, a loss or a policy that fits one set of rows only."""
    if isinstance(loss := getattr(given, "loss", given), Loss) and has_row_arrays(loss):
        raise ValueError(
            "A classifier's loss cannot hold per-row arrays, as they would not follow the rows into folds or new data. "
            "Name a column instead, or pass this loss to decide()."
        )
    if isinstance(given, Policy) and callable(given.class_prior):
        raise TypeError("A PyMC class prior is a part of the model. Give it as BayesClassifier(class_prior=).")
    if (
        isinstance(given, Policy)
        and (limits := limits_of(given))
        and limits.per is not None
        and not period_columns(given)
    ):
        raise ValueError("In a classifier's policy, per= names columns, as labels would not follow the rows. Name one.")
