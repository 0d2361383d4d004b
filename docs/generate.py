"""Write the reference from the docstrings, record new public signatures, and draw the README's picture."""

import functools
import inspect
import json
import re
import textwrap
from pathlib import Path

from numpydoc.docscrape import NumpyDocString

import bayes_decide as bd
from bayes_decide.decision.minimax import FittedRule
from bayes_decide.decision.neyman_pearson import NeymanPearsonRule
from bayes_decide.decision.regions import Boundary
from bayes_decide.decision.simple_rules import ThresholdRule
from bayes_decide.evaluation.calibrators import Calibrator
from bayes_decide.evaluation.roc import OperatingPoint

DOCS = Path(__file__).parent
FILES = DOCS.parent / "tests" / "files"
INTRODUCTION = """# Reference

Generated from the docstrings by `docs/generate.py`. Everything is under `bayes_decide`, or is returned by something
that is. What is not listed here is internal, and may change. The examples assume `import bayes_decide as bd`,
`import numpy as np` and `import pandas as pd`."""


def methods(kind):
    """The package's own documented methods and properties of a class."""
    for name in sorted(dir(kind)):
        owner = next((base for base in kind.__mro__ if name in vars(base)), object)
        member = inspect.getattr_static(kind, name)
        inner = getattr(member, "fn", None) or getattr(member, "fget", None) or getattr(member, "__func__", member)
        is_in_package = owner.__module__.startswith("bayes_decide") and inspect.isfunction(inner)
        if is_in_package and not name.startswith(("_", "set_")):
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
    "Trials": ("kind", "draw", "pareto_k"),
}
NOT_CONSTRUCTED = {"ClassPrior", "Roc", "Rule", "ShortRules", "Trials", "Notice", "ModelError", "NotSupportedError"}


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
    bare = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return [p for p in bare if p.name not in ("self", "cls")]


def signatures():
    called = {name: [[p.name, p.kind.name, str(p)] for p in taken or ()] for name, _, taken in entries()}
    return called | {f"{name}.{field}": [] for name, value, _ in entries() for field in attributes(name, value)}


def attributes(name, kind):
    """Those of ATTRIBUTES that the class really has."""
    return [field for field in ATTRIBUTES.get(name, ()) if field in kind.__annotations__]


def record(path, current):
    """Add what is new. What was recorded has been promised, and stays."""
    recorded = json.loads(path.read_text()) if path.exists() else {}
    for name, taken in current.items():
        old = recorded.get(name, [])
        recorded[name] = old + [parameter for parameter in taken if parameter[0] not in {known[0] for known in old}]
    path.write_text(
        "{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(recorded.items())) + "\n}\n"
    )


def reference():
    """The text of reference.md: an index, then a section for each public name."""
    documented = list(entries())
    index = ", ".join(link(name) for name, _, _ in documented if "." not in name)
    parts, homes = [INTRODUCTION, index], method_homes(documented)
    for name, value, called_with in documented:
        if "." not in name:
            parts += [f"## {name}", call(name, called_with), *sections(value.__doc__)]
            parts += [unlisted_attributes(name, value), shared_methods(name, documented, homes)]
        elif homes[value] == name:
            parts += [f"### {name}", call(name, called_with), *sections(value.__doc__)]
    return "\n\n".join(filter(None, parts)) + "\n"


def method_homes(documented):
    """The one name under which each method is described: in the class that defines it, or else the first to have it."""
    homes = {}
    for name, function, _ in documented:
        if "." in name and (function not in homes or function.__qualname__ == name):
            homes[function] = name
    return homes


def shared_methods(class_name, documented, homes):
    """A pointer to those of a class's methods that are described under another class."""
    elsewhere = [
        homes[function]
        for name, function, _ in documented
        if name.startswith(f"{class_name}.") and homes[function] != name
    ]
    return f"It also has {', '.join(map(link, elsewhere))}." if elsewhere else ""


def unlisted_attributes(name, kind):
    """The fields for users that the docstring does not describe."""
    fields = [field for field in attributes(name, kind) if field not in described_attributes(kind)]
    return f"Attributes: {', '.join(f'`{field}`' for field in fields)}." if fields else ""


def described_attributes(kind):
    """The names in the Attributes section of a class's docstring."""
    return {name.strip() for field in parse(kind.__doc__)["Attributes"] for name in field.name.split(",")}


def link(name):
    """A link to a name's heading. GitHub's anchors are in lower case, so `Roc` and `roc` need telling apart."""
    anchor = name.lower().replace(".", "")
    namesakes = [other for other in public_names() if other.lower() == name.lower()]
    place = namesakes.index(name) if name in namesakes else 0
    return f"[`{name}`](#{anchor}{f'-{place}' if place else ''})"


@functools.cache
def public_names():
    return [name for name, _, _ in entries() if "." not in name]


def call(name, called_with):
    """The call with its defaults. A path is shown as text, as its class differs between systems."""
    if called_with is None:
        return ""
    return re.sub(r"\w+Path\((.*?)\)", r"\1", f"`{name}{inspect.Signature(called_with)}`")


def parse(docstring):
    return NumpyDocString(inspect.cleandoc(docstring or ""))


def sections(docstring):
    """A docstring as blocks of Markdown. One that has no numpydoc sections is kept as it is."""
    if not re.search(r"^\s*-{3,}$", docstring or "", re.MULTILINE):
        return [prose(inspect.cleandoc(docstring or "").splitlines())]
    parsed = parse(docstring)
    blocks = [prose(parsed["Summary"]), prose(parsed["Extended Summary"])]
    for title, render in SECTIONS.items():
        if parsed[title]:
            blocks += [f"**{title}**", render(parsed[title])]
    return blocks


def prose(lines):
    """Text whose reStructuredText marks are made Markdown. An indented formula is a code block in both."""
    text = "\n".join(lines).strip("\n")
    text = re.sub(r"^\.\. (\[\w+\]) ", r"\1 ", text, flags=re.MULTILINE)
    text = re.sub(r"(\[\w+\])_(?!\w)", r"\1", text)
    return re.sub(r"::$", ":", text, flags=re.MULTILINE).replace("``", "`")


def field_list(fields):
    """Parameters, attributes or results as a list, with each description indented under its item."""
    items = []
    for name, kind, description in fields:
        name = name.replace("\\*", "*")
        head = f"`{name}` ({kind})" if name and kind else f"`{name}`" if name else kind
        text = prose(description)
        # A description that opens with a list of its own must start on a new line.
        separator = ":\n" if text.startswith("- ") else ": " if text else ""
        items.append("- " + textwrap.indent(prose([head]) + separator + text, "  ").lstrip())
    return ("\n\n" if any("\n\n" in item for item in items) else "\n").join(items)


def see_also(groups):
    items = []
    for targets, description in groups:
        names = [name.removeprefix("bayes_decide.").removeprefix("bd.") for name, _ in targets]
        links = ", ".join(link(name) if name in public_names() else f"`{name}`" for name in names)
        items.append(f"- {links}: {prose([' '.join(description)])}" if description else f"- {links}")
    return "\n".join(items)


def examples(lines):
    """Doctests in `pycon` fences, with the text between them. A `python` fence would be run by the manual's test."""
    paragraphs = re.split(r"\n\s*\n", "\n".join(lines).strip("\n"))
    blocks = []
    for paragraph in paragraphs:
        text, prompt, code = paragraph.partition(">>>")
        blocks.append(prose(text.rstrip().splitlines()))
        if prompt:
            blocks.append(f"```pycon\n{prompt}{code.replace('<BLANKLINE>', '')}\n```")
    return "\n\n".join(filter(None, blocks)).replace("\n```\n\n```pycon\n", "\n\n")


# The sections that the reference shows, in order, and what renders each.
SECTIONS = {
    "Parameters": field_list,
    "Other Parameters": field_list,
    "Returns": field_list,
    "Yields": field_list,
    "Attributes": field_list,
    "Raises": field_list,
    "Warns": field_list,
    "Warnings": prose,
    "See Also": see_also,
    "Notes": prose,
    "References": prose,
    "Examples": examples,
}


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
    picture()
