"""How one of our classes is written in a file. A format is a table of these records, in `storage`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

type Fields = dict[str, Any]


@dataclass(frozen=True)
class Record:
    """A tag and its fields' names belong to the file, so the class and its attributes can be renamed freely."""

    tag: str
    kind: Callable[..., object] | str
    """The class, or its name where the table lies below it; or a function, for a tag that is only read now."""
    fields: str
    """The names in the file, with spaces between. Write `saved:attribute` where the class has another name for one."""
    added: Mapping[str, object] = field(default_factory=dict)
    """Fields that earlier files lack, each with the value that its absence means.

    One that has this value is not written, so that earlier releases can still open the file.
    """
    retired: str = ""
    """Fields that older files hold, and that mean nothing now."""
    build: Callable[..., object] | None = None
    """In place of the class's constructor, where the class no longer has the file's shape."""
    extract: Mapping[str, Callable[[Any], object]] = field(default_factory=dict)
    """For such a class, how to get each field that is no attribute of it."""

    @property
    def attributes(self) -> dict[str, str]:
        """From each field's name in the file to its name in the class."""
        pairs = (name.partition(":") for name in (*self.fields.split(), *self.added))
        return {saved: attribute or saved for saved, _, attribute in pairs}

    def write(self, value: object) -> Fields:
        found = {
            saved: self.extract[saved](value) if saved in self.extract else getattr(value, attribute)
            for saved, attribute in self.attributes.items()
        }
        return {saved: item for saved, item in found.items() if not self._goes_without_saying(saved, item)}

    def read(self, fields: Fields) -> object:
        """A field that is unknown or missing raises KeyError. The class's own defaults play no part."""
        attributes, fields = self.attributes, {**self.added, **fields}
        if unknown := fields.keys() - attributes.keys() - set(self.retired.split()):
            raise KeyError(f"{self.tag}.{min(unknown)}")
        return (self.build or cast(type, self.kind))(
            **{attribute: fields[saved] for saved, attribute in attributes.items()}
        )

    def _goes_without_saying(self, saved: str, item: object) -> bool:
        return saved in self.added and type(item) is type(self.added[saved]) and item == self.added[saved]


_RULE = "states actions loss assumed_prior score_favors"
_THRESHOLD_RULE = f"{_RULE} cut chance_at_cut class_prior"
TRIALS_AND_RULES = (
    Record("core.Amount", "Amount", "values per_row index scenarios", added={"paired": False}),
    Record("core.ClassPrior", "ClassPrior", "states probability source concentration samples index guessed"),
    Record("core.Predictive", "Predictive", "table mean is_whole is_signed reach"),
    Record("core.ByAction", "ByAction", "actions states mean supported has_outcomes predictives"),
    Record("core.Log", "Log", "actions action is_seen propensity chances weight shared_weight"),
    Record("core.Novelty", "Novelty", "p_value least_level"),
    Record(
        "core.Scores",
        "Scores",
        "states log_likelihood class_prior index data calibrated given_probability scored_under favors",
        added={"novelty": None, "predictive": None, "by_action": None},
    ),
    Record(
        "core.Trials",
        "Trials",
        "scores codes kind weights groups draw pareto_k tied_odds",
        added={"is_subset": False, "weights_are_counts": False, "weights_undo_copies": False}
        | {"amount": None, "censored": None, "log": None},
        extract={
            "weights_are_counts": lambda trials: trials.design.are_counts,
            "weights_undo_copies": lambda trials: trials.design.undoes_copies,
        },
    ),
    Record("rule.BayesRule", "BayesRule", f"{_RULE} log_class_priors shares"),
    Record("rule.CapacityRule", "CapacityRule", f"{_RULE} limits per", added={"batch": None, "budgets": ()}),
    Record(
        "rule.FittedRule",
        "FittedRule",
        f"{_RULE} log_class_priors shares name _state_risk _least_favorable_prior",
        added={"_digest": None, "_prior_range": None, "_is_for_own_mix": False},
    ),
    Record("rule.MostProbableRule", "MostProbableRule", _RULE),
    Record(
        "rule.NeymanPearsonRule",
        "NeymanPearsonRule",
        f"{_THRESHOLD_RULE} false_alarm_rate hit_rate promise",
        added={"_digest": None, "_options": None},
    ),
    Record("rule.PriorRule", "PriorRule", f"{_RULE} class_prior"),
    Record("rule.ThresholdRule", "ThresholdRule", _THRESHOLD_RULE),
)
"""The part of format 1 that is needed by values which save themselves. Writing needs only the classes' names."""
