"""A fit in batches says what rests on its sample."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from notices import allow_training_gaps

import bayes_decide as bd

Y = (np.arange(1200) % 12 == 0).astype(int)
FRAME = pd.DataFrame(np.random.default_rng(0).normal(Y[:, None], size=(1200, 2)), columns=["u", "v"])
SIZE = "a sample of 300 of the 1,200 rows (at most 200 a state)"


class Approximate(bd.NaiveBayes):
    merges_exactly = False


@allow_training_gaps
@pytest.mark.parametrize(
    ("model", "frame", "words"),
    [
        (Approximate(), FRAME, f"Only {SIZE} is behind the model"),
        ("lda", FRAME.assign(u=FRAME.u.mask(FRAME.v > 1)), f"Only {SIZE} is behind the part that rows with gaps play"),
        ("lda", FRAME, f"on all the rows. Leave-one-out figures come from {SIZE}"),
    ],
    ids=["inexact", "gaps", "exact"],
)
def test_the_summary_and_the_report_give_the_samples_size(model, frame, words, monkeypatch, tmp_path):
    lazy = dd.from_pandas(frame.assign(y=Y), npartitions=3)
    clf = bd.BayesClassifier(model, gaps="ignore")
    assert "Fitted in batches" not in str(clf.fit(lazy[["u", "v"]], lazy.y))
    monkeypatch.setattr("bayes_decide.tables.batches.SAMPLE_ROWS", 400)
    assert words in str(clf.fit(lazy[["u", "v"]], lazy.y))
    assert len(clf.loo_trials()) == 300
    bd.write_report(clf, tmp_path / "report.html")
    assert words in (tmp_path / "report.html").read_text("utf-8")
