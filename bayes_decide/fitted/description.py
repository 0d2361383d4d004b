"""A fitted model in words."""

import pandas as pd

from bayes_decide.core.labels import listed
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.rows import effective_size
from bayes_decide.core.types import Label, Labels
from bayes_decide.fitted.criteria import described
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.regression import FittedRegression
from bayes_decide.models.amounts.curve import StackCurve
from bayes_decide.models.contract import leaves
from bayes_decide.models.gap_flags import GapFlags
from bayes_decide.models.pymc.latent import all_rows
from bayes_decide.models.queries.diagnostics import diagnose, diagnose_gibbs, verdict_only
from bayes_decide.models.stack.density import member_weights

_MEMBERS_SHOWN = 8


def describe(model: FittedModel) -> str:
    rows = model.examples
    unlabeled = f" and {len(rows.unlabeled)} unlabeled" if rows.unlabeled is not None and len(rows.unlabeled) else ""
    lines = [f"{rows.all_counts.sum():.0f} rows{unlabeled}, {len(rows.features)} features; posterior: {model.method}"]
    if len(rows.states) > 1 and model.has_classes:
        lines.append(repr(model.class_prior))
    if weights := weight_note(model):
        lines.append(weights)
    if sample := sample_note(model):
        lines.append(sample)
    if rows.telling_features:
        lines.append(f"A gap counts as evidence in {listed(rows.telling_features)}.")
    if (members := stack_members(model)) is not None:
        lines += [f"{weight:8.3f}  {name}" for name, weight in members[:_MEMBERS_SHOWN].items()]
        if len(rest := members[_MEMBERS_SHOWN:]):
            lines.append(f"{rest.sum():8.3f}  {len(rest)} more members")
        if members.empty:
            lines.append("No member has weight: the features say nothing of the state.")
    return "\n".join(lines)


def weight_note(model: FittedModel) -> str | None:
    """For rows that have weights of their own: what they are worth. Counts that became repeated rows need no note."""
    rows = model.rows
    if rows.weight is None or rows.design.are_counts or not len(rows.x):
        return None
    return (
        f"The {len(rows.x):,} rows are weighted. They count as {rows.weight.sum():,.0f} in the fit, and in a mean they "
        f"are worth {effective_size(rows.weight):,.0f}."
    )


def sample_note(model: FittedModel) -> str | None:
    """For a fit in batches that kept only some of the rows: how many, and what rests on them."""
    if not model.partial:
        return None
    rows = model.rows
    parts = [model.family.fitted_on_sample(model.density)]
    if any(isinstance(leaf, GapFlags) and (leaf.parents >= 0).any() for leaf in leaves(model.density)):
        parts.append("how the gaps of different columns go together")
    size = f"a sample of {len(rows.x):,} of the {rows.all_counts.sum():,.0f} rows"
    size += f" (at most {rows.counts.max():,.0f} a state)"
    if not (fitted := ", ".join(filter(None, parts))):
        return f"Fitted in batches, on all the rows. Leave-one-out figures come from {size}."
    return (
        f"Fitted in batches. Only {size} is behind {fitted}, and any leave-one-out figures. "
        "To use every row, fit in memory (X.compute(), or --no-stream)."
    )


def stack_members(model: FittedModel) -> pd.Series | None:
    if model.is_of_feedback:
        return None
    if model.is_of_amount:
        return model.curve.members() if isinstance(model.curve, StackCurve) else None
    try:
        return member_weights(model.density)
    except NotSupportedError:
        return None


@shows_progress("Checking the sampler")
def diagnostics_table(model: FittedModel) -> pd.DataFrame:
    if isinstance(regression := described(model), FittedRegression):
        return regression.curve.diagnostics(regression.rows).reset_index(drop=True)
    if (augmented := model.augmented()) is not None:
        return diagnose_gibbs(augmented, model.rows)
    if model.sampled:
        return diagnose(model.density, model.rows, model.left_out() if len(model.rows.x) else None)
    return verdict_only(model.method, model.rows)


def column_notes(model: FittedModel) -> dict[Label, str]:
    """What was done with each column, in words."""
    if model.summary is not None:
        return model.summary.column_notes
    modeled, telling, notes = model.modeled, model.rows.telling_features, {}
    x, _ = all_rows(model.rows)
    for column, (name, levels) in enumerate(zip(model.features, model.schema.levels, strict=True)):
        values = pd.Series(x[:, column])
        parts = [_kind(values, levels)]
        if values.hasnans:
            parts.append(f"{values.isna().sum()} missing")
        if name in telling:
            parts.append("a gap counts as evidence")
        if model.given[column]:
            parts.append("given, and not modeled")
        elif column not in modeled:
            parts.append(f"{'otherwise ' * (name in telling)}left out, as it is constant or follows from other columns")
        notes[name] = "; ".join(parts)
    notes |= model.schema.notes
    for one in model.schema.derived:
        if len(one.names) > 1 or one.owner not in one.names:
            for name in one.names:
                notes.pop(name, None)
            notes[one.owner] = f"{notes[one.owner]}; " * (one.owner in model.features) + f"gives {one.in_words}"
    return notes


def _kind(values: pd.Series, levels: Labels | None) -> str:
    if levels:
        noun = "category" if len(levels) == 1 else "categories"
        return f"{len(levels)} {noun}: {listed(levels[:5])}{', ...' if len(levels) > 5 else ''}"
    return f"number, {values.min():g} to {values.max():g}" if values.count() else "number"
