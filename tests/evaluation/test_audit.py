"""A seeded slice of benchmarks/audit.py: cells that a wrong leave-one-out, interval or p-value would fail."""

from dataclasses import replace

import pandas as pd
import pytest
from amount_claims import AMOUNT_CLAIMS
from audit import judge, measure
from feedback_claims import FEEDBACK_CLAIMS
from worlds import Survey

OF_TRIALS = ("risk", "log loss", "AUC", "risk interval", "AUC interval")
CELLS = [
    ("clean", "gaussian", (*OF_TRIALS, "ROC band", "row interval", "false alarms", "novelty")),
    ("one flag", "naive_bayes", (*OF_TRIALS, "hits")),
    ("one rating", "histogram", OF_TRIALS),
    ("duplicated", "knn", OF_TRIALS),
    ("oversampled", "kde", OF_TRIALS),
    ("random gaps", "histogram", OF_TRIALS),
    ("12 states", "lda", ("risk", "risk interval")),
    ("heavy tails", "gaussian", ("class prior",)),
    ("informative gaps", "auto", (*OF_TRIALS, "row interval")),
    ("zero-inflated", "auto", ("information", "row interval")),
    ("categories", "forest", ("risk", "risk interval")),
    ("near copies", "knn", OF_TRIALS),
    ("uneven, untidy cases", "kde", OF_TRIALS),
    ("fixed columns", "auto", OF_TRIALS),
    ("changing state", "knn", OF_TRIALS),
    ("customer_id", "kde", OF_TRIALS),
    ("row numbers", "lda", OF_TRIALS),
    ("made-up rows", "knn", OF_TRIALS),
    ("dated series", "kde", ("risk", "risk interval")),
    ("survey", "gaussian", OF_TRIALS),
    ("survey of flags", "naive_bayes", OF_TRIALS),
    ("survey of a rare state", "auto", OF_TRIALS),
    *(
        (world, "auto", tuple(AMOUNT_CLAIMS))
        for world in ("long-tailed amounts", "repeated amounts", "censored counts")
    ),
    *((world, "auto", tuple(FEEDBACK_CLAIMS)[:3]) for world in ("events, leaning", "amounts, adaptive", "lending")),
    ("no effect, leaning", "auto", ("clear saving where there is none", "interval of an action's expected loss")),
    ("three flags and a number", "naive_bayes", ("plan's expected loss", "replay's interval")),
]


@pytest.mark.parametrize(("world", "family", "claims"), CELLS, ids=[f"{family}, {world}" for world, family, _ in CELLS])
def test_claims_hold_on_fresh_rows(world, family, claims):
    runs = pd.DataFrame([record for seed in range(10) for record in measure(world, family, seed, claims)])
    verdicts = {claim: judge(cell, claim)["verdict"] for claim, cell in runs.groupby("claim")}
    assert verdicts == dict.fromkeys(claims, "holds")
    assert world != "clean" or runs.notice.isna().all()


def test_a_survey_without_its_weights_fails(monkeypatch):
    weighted = Survey.training
    monkeypatch.setattr(Survey, "training", lambda world, rng: replace(weighted(world, rng), weights=None))
    runs = pd.DataFrame([measure("survey", "gaussian", seed, ["risk interval"])[0] for seed in range(20)])
    assert judge(runs, "risk interval")["verdict"] == "FAILS"


@pytest.mark.parametrize(
    ("claim", "first", "second"), [("AUC", 0.64, 0.8), ("risk interval", 0, 0.1), ("novelty", 0, 1)]
)
def test_a_false_claim_fails(claim, first, second, rng):
    runs = pd.DataFrame({"first": first + 0.02 * rng.random(10), "second": second, "excused": False})
    assert judge(runs, claim)["verdict"] == "FAILS"
    assert judge(runs.assign(excused=True), claim)["verdict"] == "notice"
