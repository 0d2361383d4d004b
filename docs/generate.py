"""Write the reference from the docstrings, record new public signatures, and draw the README's picture."""

import inspect
import json
import re
from pathlib import Path

import bayes_decide as bd

DOCS = Path(__file__).parent
RECORD = DOCS.parent / "tests" / "files" / "public.json"


def methods(kind):
    """The package's own documented methods and properties of a class."""
    for name in sorted(dir(kind)):
        owner = next((base for base in kind.__mro__ if name in vars(base)), object)
        member = inspect.getattr_static(kind, name)
        inner = getattr(member, "fn", None) or getattr(member, "fget", None) or getattr(member, "__func__", member)
        ours = owner.__module__.startswith("bayes_decide") and inspect.isfunction(inner)
        if ours and not name.startswith(("_", "set_")) and name not in INTERNAL.get(kind.__name__, ()):
            yield name, inner, isinstance(member, property)


# Methods that the package's own layers call on these classes. They are not for users, and may change.
INTERNAL = {
    "ClassPrior": {
        "check_rows",
        "draws",
        "from_counts",
        "from_samples",
        "log",
        "ordered",
        "overall",
        "per_row",
        "uncertain",
        "uniform",
    },
    "Loss": {"check_states", "costs", "has_row_arrays", "matrix", "to_text_table"},
    "NormalInverseWishart": {"resolve"},
    "Rule": {
        "allows_always",
        "action_probability",
        "is_rowwise",
        "main_log_class_prior",
        "needs_likelihoods",
        "on_margins",
    },
    "Trials": {"check_every_state", "row_weight", "state_weight", "under"},
}
NOT_CONSTRUCTED = {"ClassPrior", "Roc", "Rule", "Trials", "Notice", "ModelError", "NotSupportedError"}


def entries():
    """Each public name, what documents it, and its parameters if it is called."""
    for name in sorted(bd.__all__, key=str.lower):
        value = getattr(bd, name)
        yield name, value, None if name in NOT_CONSTRUCTED else parameters(value)
        is_family = hasattr(value, "check_mergeable") or name == "Polynomial"
        for member, function, is_property in methods(value) if inspect.isclass(value) and not is_family else ():
            yield f"{name}.{member}", function, None if is_property else parameters(function)


def parameters(function):
    own = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return [p for p in own if p.name not in ("self", "cls")]


def signatures():
    return {name: [[p.name, p.kind.name, str(p)] for p in own or ()] for name, _, own in entries()}


def reference():
    parts = [
        "# Reference\n\nGenerated from the docstrings by `docs/generate.py`. Everything is under `bayes_decide`. "
        "What is not listed here is internal, and may change."
    ]
    for name, value, own in entries():
        call = "" if own is None else re.sub(r"\w+Path\((.*?)\)", r"\1", f"`{name}{inspect.Signature(own)}`")
        parts += [f"{'###' if '.' in name else '##'} {name}", call, inspect.cleandoc(value.__doc__ or "")]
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
    recorded = signatures() | (json.loads(RECORD.read_text()) if RECORD.exists() else {})
    RECORD.write_text(
        "{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(recorded.items())) + "\n}\n"
    )
    picture()
