"""A quick pass over what the package takes from each dependency, for an environment that has no test tools."""

import warnings
from pathlib import Path

import arviz as az
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
from sklearn.ensemble import RandomForestClassifier

import bayes_decide as bd


def normal(x):
    pm.Normal("rows", pm.Normal("center", 0, 3, dims="feature"), pm.HalfNormal("spread"), observed=x)


warnings.simplefilter("ignore", bd.Notice)
y = np.repeat(["ill", "well"], 60)
X = pd.DataFrame(np.random.default_rng(0).normal(3 * (y == "ill"), size=(2, len(y))).T, columns=["u", "v"])
loss = bd.Loss.binary(positive="ill", negative="well", miss=4)
sampled = bd.PyMCModel(normal, draws=200, tune=200, chains=2, progress_bar=False)

for model, code in (("auto", None), (RandomForestClassifier(10), RandomForestClassifier(10)), (sampled, normal)):
    clf = bd.BayesClassifier(model, loss=loss, random_state=0).fit(X, y)
    assert bd.risk(clf.loo_trials(), loss).risk < 0.3
    clf.save("model.nc")
    np.testing.assert_allclose(bd.load("model.nc", code).predict_proba(X), clf.predict_proba(X))

assert not clf.diagnostics().verdict.str.startswith("bad").any()
assert abs(az.loo(clf.to_arviz()).elpd - clf.loo("joint").elpd) < 1
az.compare({"sampled": clf.loo(), "exact": bd.BayesClassifier("lda").fit(X, y).loo()})
clf.decide(X[:3], interval=0.9)
bd.write_report(clf, "report.html")
assert Path("report.html").stat().st_size

table = X.assign(state=y)
table.to_parquet("rows.parquet")
table.to_excel("rows.xlsx", index=False)
rows = dd.from_pandas(table, npartitions=2)
assert bd.BayesClassifier("lda").fit(rows[["u", "v"]], rows["state"]).score(X, y) > -0.1
