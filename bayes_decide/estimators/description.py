"""A fit in words."""

import contextlib

from bayes_decide.core.notices import NotSupportedError
from bayes_decide.estimators.fit import Fit

_MEMBERS_SHOWN = 8


def describe(fit: Fit) -> str:
    rows = fit.rows
    lines = [f"{rows.all_counts.sum():.0f} rows, {len(rows.features)} features; posterior: {fit.density.method}"]
    if len(rows.states) > 1:
        lines.append(repr(fit.class_prior))
    with contextlib.suppress(NotSupportedError):
        members = fit.density.members()
        lines += [f"{weight:8.3f}  {name}" for name, weight in members[:_MEMBERS_SHOWN].items()]
        lines += [f"{members[_MEMBERS_SHOWN:].sum():8.3f}  {len(members) - _MEMBERS_SHOWN} more members"] * (
            len(members) > _MEMBERS_SHOWN
        )
        lines += ["No member has weight: the features say nothing of the state."] * members.empty
    return "\n".join(lines)
