"""Write the reference from the docstrings, record new public signatures, and draw the README's picture."""

import inspect
import json
import re
from pathlib import Path

import bayes_decide as bd
from bayes_decide.decision.minimax import FittedRule
from bayes_decide.decision.neyman_pearson import NeymanPearsonRule
from bayes_decide.decision.quadratic import Boundary
from bayes_decide.decision.simple_rules import ThresholdRule
from bayes_decide.evaluation.calibrators import Calibrator
from bayes_decide.evaluation.roc import OperatingPoint
from bayes_decide.storage.registry import CLASSES

DOCS = Path(__file__).parent
FILES = DOCS.parent / "tests" / "files"


def methods(kind):
    """The package's own documented methods and properties of a class."""
    for name in sorted(dir(kind)):
        owner = next((base for base in kind.__mro__ if name in vars(base)), object)
        member = inspect.getattr_static(kind, name)
        inner = getattr(member, "fn", None) or getattr(member, "fget", None) or getattr(member, "__func__", member)
        ours = owner.__module__.startswith("bayes_decide") and inspect.isfunction(inner)
        if ours and not name.startswith(("_", "set_")):
            yield name, inner, isinstance(member, property)


# Classes that users are handed, and never import.
RETURNED = (Boundary, Calibrator, FittedRule, NeymanPearsonRule, OperatingPoint, ThresholdRule)
# The fields that are for users. A record's other fields are its inner workings.
ATTRIBUTES = {
    "Boundary": ("W", "w", "w0", "shape", "above", "below"),
    "Calibrator": ("method", "trials"),
    "ClassPrior": ("states", "probability", "source"),
    "NeymanPearsonRule": ("false_alarm_rate", "hit_rate", "promise"),
    "OperatingPoint": ("threshold", "false_alarm_rate", "hit_rate", "risk"),
    "Roc": ("threshold", "false_alarm_rate", "hit_rate", "auc", "auc_error_bound"),
    "Rule": ("states", "actions", "loss"),
    "Trials": ("kind", "weights", "groups", "draw", "pareto_k"),
}
NOT_CONSTRUCTED = {"ClassPrior", "Roc", "Rule", "Trials", "Notice", "ModelError", "NotSupportedError"}


def entries():
    """Each public name, what documents it, and its parameters if it is called."""
    public = {name: getattr(bd, name) for name in bd.__all__} | {kind.__name__: kind for kind in RETURNED}
    for name, value in sorted(public.items(), key=lambda item: item[0].lower()):
        yield name, value, None if name in NOT_CONSTRUCTED or value in RETURNED else parameters(value)
        is_family = hasattr(value, "check_mergeable") or name == "Polynomial"
        for member, function, is_property in methods(value) if inspect.isclass(value) and not is_family else ():
            yield f"{name}.{member}", function, None if is_property else parameters(function)


def properties():
    return {name for name, _, called_with in entries() if "." in name and called_with is None}


def parameters(function):
    own = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return [p for p in own if p.name not in ("self", "cls")]


def signatures():
    called = {name: [[p.name, p.kind.name, str(p)] for p in own or ()] for name, _, own in entries()}
    return called | {f"{name}.{field}": [] for name, value, _ in entries() for field in attributes(name, value)}


def attributes(name, kind):
    """Those of ATTRIBUTES that the class really has."""
    return [field for field in ATTRIBUTES.get(name, ()) if field in kind.__annotations__]


def saved_fields():
    """Each class that a model file can name, and for each of its fields whether a file must hold it."""
    return {tag: {p.name: p.default is p.empty for p in parameters(kind)} for tag, kind in CLASSES.items()}


def record(path, current):
    """Add what is new. What was recorded has been promised, and stays."""
    recorded = current | (json.loads(path.read_text()) if path.exists() else {})
    path.write_text(
        "{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(recorded.items())) + "\n}\n"
    )


def reference():
    parts = [
        "# Reference\n\nGenerated from the docstrings by `docs/generate.py`. Everything is under `bayes_decide`, "
        "or is returned by something that is. "
        "What is not listed here is internal, and may change."
    ]
    for name, value, own in entries():
        call = "" if own is None else re.sub(r"\w+Path\((.*?)\)", r"\1", f"`{name}{inspect.Signature(own)}`")
        parts += [f"{'###' if '.' in name else '##'} {name}", call, inspect.cleandoc(value.__doc__ or "")]
        if fields := attributes(name, value):
            parts.append(f"Attributes: {', '.join(f'`{field}`' for field in fields)}.")
    return "\n\n".join(filter(None, parts)) + "\n"


def picture():
    from matplotlib.figure import Figure
    from sklearn.datasets import load_breast_cancer

    x, y = load_breast_cancer(return_X_y=True, as_frame=True)
    loss = bd.Loss.by_state(
        {"malignant": {"treat": 0, "discharge": 100, "biopsy": 3}, "benign": {"treat": 20, "discharge": 0, "biopsy": 3}}
    )
    clf = bd.BayesClassifier(bd.Transformed("gaussian", "log"), loss=loss, random_state=0)
    clf.fit(x[["worst radius", "worst texture"]], y.map({0: "malignant", 1: "benign"}))
    figure = Figure((7, 3.8), layout="constrained")
    bd.plot_regions(clf, ax=figure.subplots())
    figure.savefig(DOCS / "regions.png", dpi=100)


if __name__ == "__main__":
    (DOCS / "reference.md").write_text(reference(), encoding="utf-8")
    record(FILES / "public.json", signatures())
    record(FILES / "format-1-fields.json", saved_fields())
    picture()
