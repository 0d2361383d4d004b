"""Fitting a PyMC model when some or all of the states are unknown."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayes_decide.core.design import redesigned
from bayes_decide.core.labels import listed
from bayes_decide.core.notices import NotSupportedError, notify
from bayes_decide.core.types import Codes, Table
from bayes_decide.models.contract import Density
from bayes_decide.models.inference.builder import ModelFunction, open_model
from bayes_decide.models.inference.class_prior_model import NAME, declare_shares
from bayes_decide.models.inference.nuts import Trace, sample_model
from bayes_decide.models.pymc.sampled import Mix
from bayes_decide.models.pymc.setup import ModelSetup, with_state_column
from bayes_decide.models.queries import sampling
from bayes_decide.models.queries.scoring import draw_count
from bayes_decide.tables.masking import cases_of
from bayes_decide.tables.similarity import row_hashes
from bayes_decide.tables.training import Training

if TYPE_CHECKING:
    from bayes_decide.models.inference.program import Factor

_LOG_PRIOR = "class_prior_log_density"
_PRIOR_DRAWS, _ROWS_A_DRAW = 150, 40
_DECIDED = 0.75
"""The priors tell two states apart if something is higher in one of them in this share of their draws."""


def all_rows(rows: Training) -> tuple[Table, Codes]:
    """The labeled rows and then the unlabeled ones, whose state is -1."""
    unlabeled = rows.x[:0] if rows.unlabeled is None else rows.unlabeled
    return np.vstack([rows.x, unlabeled]), np.append(rows.state, np.full(len(unlabeled), -1))


def dealt_to_states(rows: Training) -> Training:
    """With an arbitrary state for each unlabeled row, which is enough to check a model and to evaluate its prior.

    An empty table of unlabeled rows records that there were some.
    """
    if rows.unlabeled is None or not len(rows.unlabeled):
        return rows
    x, state = all_rows(rows)
    state = np.where(state < 0, np.arange(len(x)) % len(rows.states), state)
    if len(lacking := np.setdiff1d(np.arange(len(rows.states)), state)):
        x, state = np.vstack([x, x[:1].repeat(len(lacking), axis=0)]), np.append(state, lacking)
    return redesigned(replace(rows, x=x, state=state, unlabeled=x[:0]), groups=None)


def fitted_cases(rows: Training) -> Codes:
    """The case of each row of `dealt_to_states`. Unlabeled rows have no groups, so only copies share a case there."""
    labeled = cases_of(rows) if len(rows.x) else np.zeros(0, dtype=np.intp)
    unlabeled = dealt_to_states(rows).x[len(rows.x) :]
    return np.append(labeled, labeled.max(initial=-1) + 1 + pd.factorize(row_hashes(unlabeled))[0])


def declare(
    setup: ModelSetup, pretest: ModelSetup | None, shares: ModelFunction | None, rows: Training
) -> list["Factor"]:
    """Add the whole model to the open one. The states' mix is from the `pretest`, or else from `shares`."""
    import pymc as pm
    import pytensor.tensor as pt

    from bayes_decide.models.inference.program import Factor, declare_latent

    (x, state), states = all_rows(rows), range(len(rows.states))
    runs = {"": states} if setup.joint else {f"state_{code}": range(code, code + 1) for code in states}
    factors = [
        Factor(setup.program(codes[0]), scope, {code: setup.present(x, code)[0] for code in codes}, ~np.isnan(x))
        for scope, codes in runs.items()
    ]
    if pretest is not None:
        seen = {code: with_state_column(x, len(setup.given), code) for code in states}
        factors.append(Factor(pretest.program(0), "pretest", seen, np.ones(seen[0].shape, dtype=bool)))
        declare_latent(factors, state, None)
    else:
        log_shares, model = pt.log(declare_shares(shares, rows.states)), pm.modelcontext(None)
        pm.Deterministic(_LOG_PRIOR, pt.add(0.0, *(pm.logp(rv, rv, warn_rvs=False).sum() for rv in model.free_RVs)))
        declare_latent(factors, state, log_shares)
    return factors


def sample(
    setup: ModelSetup,
    pretest: ModelSetup | None,
    shares: ModelFunction | None,
    rows: Training,
    settings: Mapping[str, object],
) -> tuple[list[Trace], Mix | None]:
    """A trace for each run of `setup`, followed by that of any pretest. Without a pretest, also the states' mix."""
    with open_model(rows.states) as model:
        factors = declare(setup, pretest, shares, rows)
    stored = [{name: factor.name(name) for name in factor.program.structure.stored} for factor in factors]
    names = [name for of_factor in stored for name in of_factor.values()] + [NAME, _LOG_PRIOR] * (pretest is None)
    whole = sample_model(model, names, settings, rows.column_seed)
    traces = [
        replace(whole, values={name: whole.values[full] for name, full in of_factor.items()}) for of_factor in stored
    ]
    return traces, None if pretest else Mix(whole.flat(NAME), whole.flat(_LOG_PRIOR))


def warn_if_symmetric(setup: ModelSetup, density: Density, shares: ModelFunction | None, rows: Training) -> None:
    """Give a notice if two states have no labeled rows, and their priors are much the same with the names swapped."""
    import pymc as pm

    from bayes_decide.models.inference.graphs import is_ordered

    programs, unlabeled = [setup.program(state) for state in range(len(rows.states))], np.flatnonzero(rows.counts == 0)
    if len(unlabeled) < 2 or any(is_ordered(program.model, name) for program in programs for name in program.free):
        return
    rng, summaries = np.random.default_rng(0), {}
    with open_model(rows.states):
        mix = pm.draw(declare_shares(shares, rows.states), _PRIOR_DRAWS, random_seed=0, mode="FAST_COMPILE")
    try:
        prior = sampling.before_data(density, rows)
        for state in unlabeled.tolist():
            draws = np.arange(_PRIOR_DRAWS) % draw_count(prior)
            drawn = np.array([sampling.sample(prior, state, _ROWS_A_DRAW, rng, draw) for draw in draws.tolist()])
            modeled = drawn[..., len(setup.given) :]
            summaries[state] = np.column_stack([modeled.mean(axis=1), modeled.std(axis=1), mix[:, state]])
    except NotSupportedError:  # the prior cannot be drawn from
        return
    for first, second in itertools.combinations(summaries, 2):
        if np.abs(np.sign(summaries[first] - summaries[second]).mean(axis=0)).max() < 2 * _DECIDED - 1:
            notify(
                f"No row is labeled {listed(rows.states[state] for state in (first, second))}, and the priors do not "
                "tell these states apart, so the fit may have their names swapped, or mixed. Give them different "
                "priors, order a parameter, or label some rows."
            )
            return
