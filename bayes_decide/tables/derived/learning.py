"""Which features to derive from a training table."""

import numpy as np
import pandas as pd

from bayes_decide.core.labels import ByLabel, listed
from bayes_decide.core.types import Codes, Label, Table
from bayes_decide.tables.derived.base import Derived
from bayes_decide.tables.derived.texts import of_texts
from bayes_decide.tables.derived.times import of_dates
from bayes_decide.tables.kinds import names_a_case

_FEWEST_ROWS, _LEARNED_ROWS = 100, 50_000


def learn_derived(
    table: pd.DataFrame, kinds: ByLabel[str], outcome: Table | None = None, groups: Codes | None = None
) -> tuple[Derived, ...]:
    """What can be made of the columns. `kinds` names those that are neither numbers nor categories.

    `outcome` is by (obs, anything). It settles only whether a month is used, so left-out figures stay honest.
    """
    if len(table) < _FEWEST_ROWS:
        return ()
    rows = np.sort(np.random.default_rng(0).permutation(len(table))[:_LEARNED_ROWS])
    table, outcome = table.iloc[rows].reset_index(drop=True), None if outcome is None else outcome[rows]
    dates = [name for name in table if kinds.get(name) == "date"]
    found = [
        *of_dates(table, dates, outcome),
        *of_texts(table, kinds, _cases(table, kinds) if groups is None else groups[rows]),
    ]
    return tuple(one for one in found if one.names and not table.columns.isin(one.names).any())


def _cases(table: pd.DataFrame, kinds: ByLabel[str]) -> Codes:
    """By a column that names the case, if there is one."""
    names: list[Label] = [name for name in table if kinds.get(name) == "identifier" and names_a_case(name)]
    return min((pd.factorize(table[name])[0] for name in names), key=np.max, default=np.arange(len(table)))


def derived_notice(derived: tuple[Derived, ...]) -> str:
    sources = dict.fromkeys(source for one in derived for source in one.sources)
    return (
        f"The model uses {'; '.join(one.in_words for one in derived)}. If column {listed(sources)} is filled in only "
        "once the outcome is known, drop it."
    )
