"""Hold every claim of every family against fresh rows, in worlds whose truth is known.

A cell is one claim of one family in one world, over many training tables. It passes if the claim holds within
simulation error in the runs that had no notice about it. The exit status is 1 if any cell fails.
"""

import argparse
import itertools
import re
import warnings
import zlib
from collections.abc import Iterable

import numpy as np
import pandas as pd
from amount_claims import AMOUNT_CLAIMS, AMOUNT_WORLDS, AmountRun
from claims import CLAIMS, Run
from feedback_claims import FEEDBACK_CLAIMS, FEEDBACK_WORLDS, FeedbackRun
from joblib import Parallel, delayed
from own_models import CELLS, OWN_CLAIMS, OWN_MODELS
from related_worlds import RELATED_WORLDS
from rich.progress import track
from scipy import stats
from step_claims import STEP_CLAIMS, STEP_WORLDS, StepRun
from worlds import MODELERS_WORLDS, WORLDS

import bayes_decide as bd

EVERY_CLAIM = CLAIMS | AMOUNT_CLAIMS | FEEDBACK_CLAIMS | STEP_CLAIMS
AUDITED = WORLDS | RELATED_WORLDS
EVERY_WORLD = AUDITED | MODELERS_WORLDS | AMOUNT_WORLDS | FEEDBACK_WORLDS | STEP_WORLDS
RUNS = ((AmountRun, AMOUNT_WORLDS), (FeedbackRun, FEEDBACK_WORLDS), (StepRun, STEP_WORLDS))
FAMILIES = {
    name: name for name in ("gaussian", "lda", "naive_bayes", "mixture", "kde", "knn", "histogram", "auto", "student_t")
} | {"transformed": bd.Transformed()}

LARGE, LARGE_RUNS_APART, SLOW_WHEN_LARGE = 100_000, 3, ("kde", "knn", "mixture", "student_t")
"""A large world gets a third of the runs, and none of the families that take minutes there."""

COVERAGE = 0.85, 0.96
_CHANCE = 0.003
"""That a sound cell fails. With some 1,500 cells, one or two may."""

EXCUSES = {
    "The intervals assume that the model is right": ("row interval", "threshold interval"),
    "intervals from them are withheld": ("row interval", "threshold interval"),
    "The values of measuring assume that the model is right": ("information",),
    "Leave-one-out is unreliable": ("risk", "log loss", "AUC", "risk interval", "AUC interval", "ROC band", "hits"),
    "cannot resolve a novelty level": ("novelty",),
}
"""The notices that name a cause and a remedy, and the claims that each withdraws."""


def measure(world: str, family: str, seed: int, claims: Iterable[str] = CLAIMS) -> list[dict]:
    """One run's figures for each claim. A call that the family refuses has no figures."""
    records = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", bd.Notice)
        try:
            kind = next((kind for kind, worlds in RUNS if world in worlds), Run)
            run = kind.fit(EVERY_WORLD[world], (FAMILIES | OWN_MODELS)[family], seed)
        except ValueError as error:
            return [{"world": world, "family": family, "claim": claim, "refusal": str(error)} for claim in claims]
        for claim in claims:
            record = {"world": world, "family": family, "claim": claim}
            try:
                record["first"], record["second"] = EVERY_CLAIM[claim].measure(run)
            except ValueError as error:
                record["refusal"] = str(error)
            notices = [str(warning.message) for warning in caught if warning.category is bd.Notice]
            record["notice"] = notices[-1] if notices else None
            record["excused"] = any(
                claim in withdrawn and re.search(pattern, notice)
                for pattern, withdrawn in EXCUSES.items()
                for notice in notices
            )
            records.append(record)
    return records


def judge(runs: pd.DataFrame, claim: str) -> dict:
    """A cell's mean figures and its verdict: "holds", "notice", "refused", "wide" or "FAILS"."""
    runs = runs.reindex(columns=["first", "second", "excused"]).dropna()
    standing = runs[~runs.excused.astype(bool)]
    if len(standing) < max(3, len(runs) / 4):
        return {"verdict": "notice" if len(runs) > len(standing) else "refused"}
    (first, second), kind = standing[["first", "second"]].mean(), EVERY_CLAIM[claim].kind
    errors = stats.t.isf(_CHANCE / 2, len(standing) - 1)
    if kind == "covers":
        # A few runs that all cover have no spread, which must not pass for precision.
        error = errors * np.sqrt((standing["first"].var() + 0.5 / len(standing)) / len(standing))
        verdict = "FAILS" if first < COVERAGE[0] - error else "wide" if first > COVERAGE[1] + error else "holds"
    else:
        excess = standing["second"] - standing["first"]
        allowed = errors * excess.sem() + EVERY_CLAIM[claim].slack * abs(second if kind == "equals" else first)
        verdict = "holds" if (abs(excess.mean()) if kind == "equals" else excess.mean()) <= allowed + 1e-9 else "FAILS"
    return {"verdict": verdict, "first": first, "second": second, "runs": len(standing)}


def cells(runs: pd.DataFrame) -> pd.DataFrame:
    keys = ["claim", "world", "family"]
    judged = [dict(zip(keys, key, strict=True)) | judge(cell, key[0]) for key, cell in runs.groupby(keys, sort=False)]
    return pd.DataFrame(judged)


def summary(table: pd.DataFrame) -> pd.DataFrame:
    """For each claim, the number of cells with each verdict, and the mean figures."""
    counts = pd.crosstab(table.claim, table.verdict).reindex(table.claim.unique())
    return counts.join(table.groupby("claim")[["first", "second"]].mean().round(3))


def _is_due(world: str, family: str, run: int) -> bool:
    is_large = world in AUDITED and AUDITED[world].rows >= LARGE
    return not is_large or (family not in SLOW_WHEN_LARGE and run % LARGE_RUNS_APART == 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", nargs="+", choices=AUDITED, default=list(AUDITED))
    parser.add_argument("--related", action="store_true", help="only the worlds in which rows belong together")
    parser.add_argument("--amounts", action="store_true", help="only the worlds in which the state is an amount")
    parser.add_argument("--feedback", action="store_true", help="only the worlds in which actions change outcomes")
    parser.add_argument("--steps", action="store_true", help="only plans and processes, each under a family that suits")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--claims", nargs="+", choices=CLAIMS)
    parser.add_argument(
        "--own-models",
        nargs="*",
        choices=OWN_MODELS,
        help="audit these models of a user's own, or all of them, in place of the families; they are slow",
    )
    parser.add_argument("--runs", type=int, default=20, help="training tables a cell")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--output", help="a CSV file for every run's figures")
    options = parser.parse_args()
    if options.amounts:
        claims, pairs = list(AMOUNT_CLAIMS), ((world, "auto") for world in AMOUNT_WORLDS)
    elif options.feedback:
        claims, pairs = list(FEEDBACK_CLAIMS), ((world, "auto") for world in FEEDBACK_WORLDS)
    elif options.steps:
        claims, pairs = list(STEP_CLAIMS), ((name, world.family) for name, world in STEP_WORLDS.items())
    elif options.own_models is None:
        worlds = RELATED_WORLDS if options.related else options.worlds
        claims, pairs = options.claims or list(CLAIMS), itertools.product(worlds, options.families)
    else:
        claims = options.claims or OWN_CLAIMS
        pairs = ((world, model) for world, model in CELLS if model in (options.own_models or OWN_MODELS))
    # Each cell has tables of its own, so that coverage over many cells is an average of independent runs.
    work = [
        delayed(measure)(world, family, zlib.crc32(f"{world} {family} {run}".encode()), claims)
        for run, (world, family) in itertools.product(range(options.runs), pairs)
        if _is_due(world, family, run)
    ]
    records = []
    for measured in track(Parallel(options.jobs, return_as="generator")(work), total=len(work)):
        records += measured
        if options.output:
            pd.DataFrame(records).to_csv(options.output, index=False)
    runs = pd.DataFrame(records)
    table = cells(runs)
    failed, noisy = table[table.verdict.isin(["FAILS", "wide"])], runs[runs.world == "clean"].notice.dropna()
    if options.own_models is not None or options.amounts or options.feedback or options.steps:
        print(table.round(3).to_string(index=False), end="\n\n")
    print(summary(table).to_string(), "", failed.round(3).to_string(index=False), sep="\n")
    print(f"\nNotices on clean data: {noisy.nunique()}", *noisy.unique()[:5], sep="\n")
    raise SystemExit(int(len(failed) > 0 or len(noisy) > 0))


if __name__ == "__main__":
    main()
