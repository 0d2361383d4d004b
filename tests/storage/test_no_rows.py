"""By default a model file holds no case's row or identifier, and still gives its risk and its alarms."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest
from notices import allow, allow_saved_rows, allow_scoring_training_rows, allow_training_gaps
from samples import fit, run
from scipy.special import expit

import bayes_decide as bd
from bayes_decide.api.base import fitted_model

pytestmark = [allow("Column .* so it is left out of the model"), allow_training_gaps]
LOSS = bd.Loss.by_action({"lend": {True: "0.6 * amount", False: "-0.2 * amount"}, "refuse": {True: 0, False: 0}})
NUMBERS = ["income", "debt", "tenure", "amount"]


def loans(rows, seed=0, shift=0.0):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(rows, 3)), columns=NUMBERS[:3])
    x = x.assign(amount=rng.lognormal(7, 0.5, rows), region=rng.choice(list("nsew"), rows))
    y = rng.random(rows) < expit(shift - 1 + x.debt - x.income * x.tenure)
    names = [f"secret{number}" for number in range(rows)]
    return x.assign(loan_id=names).set_axis(names), y.to_numpy()


def contents(path):
    with h5py.File(path) as file:
        return file["bayes_decide/float64"][:], file["bayes_decide/json"][:].tobytes().decode(), dict(file.attrs)


@pytest.mark.parametrize("model", ["auto", "gaussian", "lda", "naive_bayes", "mixture"])
def test_the_file_has_no_rows_and_the_same_answers(model, tmp_path):
    (x, y), (new, new_y) = loans(400), loans(300, seed=1)
    clf = bd.BayesClassifier(model, loss=LOSS, random_state=0).fit(x, y, data={"phone": np.sqrt(np.arange(400) + 0.37)})
    clf.save(tmp_path / "model.nc")
    numbers, text, attrs = contents(tmp_path / "model.nc")
    assert "secret" not in text
    assert attrs["training_rows"] == 0
    assert not np.isin([*x[NUMBERS].values.flat, *np.sqrt(np.arange(400) + 0.37)], np.abs(numbers)).any()

    loaded = bd.load(tmp_path / "model.nc")
    new.loc[new.index[:50], "debt"] = np.nan
    np.testing.assert_array_equal(loaded.predict_proba(new), clf.predict_proba(new))
    before, after = (bd.risk(one.loo_trials(), LOSS) for one in (clf, loaded))
    assert (after.risk, after.saving) == pytest.approx((before.risk.item(), before.saving.item()))
    assert after.risk_upper - after.risk == pytest.approx(float(before.risk_upper - before.risk), rel=0.05)
    assert bd.roc(loaded.loo_trials()).auc == pytest.approx(bd.roc(clf.loo_trials()).auc)
    watched = loaded.monitor(new, new_y)
    assert watched.alarm.sel(feature="debt")
    np.testing.assert_array_equal(watched.alarm, clf.monitor(new, new_y).alarm)
    assert watched.promised == pytest.approx(before.risk.item())
    with pytest.raises(ValueError, match="training_rows=True"):
        loaded.loo_trials(folds=3)


@pytest.mark.parametrize("grouped", [True, False], ids=["visits", "counts"])
def test_a_case_with_many_rows_is_hidden_too(grouped, tmp_path):
    (x, y), case = loans(100), np.arange(2400) % 100
    x = x[NUMBERS].reset_index(drop=True)
    visits = x.iloc[case].reset_index(drop=True).assign(balance=np.random.default_rng(1).normal(size=2400))
    clf = bd.BayesClassifier(loss=LOSS, weighting="count", random_state=0)
    clf.fit(visits, y[case], groups=case) if grouped else clf.fit(x, y, sample_weight=3 + np.arange(100) % 2)
    clf.save(tmp_path / "model.nc")
    numbers = np.abs(contents(tmp_path / "model.nc")[0])
    assert not np.isin(x.abs().round(10), numbers.round(10)).any()
    made_up = fitted_model(bd.load(tmp_path / "model.nc")).examples.x[:, :4]
    nearest = np.abs(made_up[:, None] - x.values).argmin(axis=1)
    assert (nearest == nearest[:, :1]).all(axis=1).mean() < 0.1


def test_a_long_tailed_cost_that_is_not_linear_keeps_its_risk_and_interval(tmp_path):
    loss = bd.Loss.by_action(
        {"lend": {True: "max(owed - held, 0)", False: "-0.1 * owed"}, "refuse": {True: 0, False: 0}}
    )
    widths = []
    for seed in range(5):
        x, y = loans(800, seed)
        owed, held = np.random.default_rng(seed).lognormal(7, 1.5, (2, 800))
        clf = bd.BayesClassifier("lda", loss=loss).fit(x, y, data={"owed": owed, "held": held})
        clf.save(tmp_path / "model.nc")
        before, after = (bd.risk(one.loo_trials(), loss) for one in (clf, bd.load(tmp_path / "model.nc")))
        assert abs(after.risk - before.risk) < 0.1 * (before.risk - before.risk_lower)
        widths.append([one.risk_upper - one.risk_lower for one in (before, after)])
    # Under such tails one interval's ends move by a tenth of its width with the seed alone.
    assert np.mean([after / before for before, after in widths]) == pytest.approx(1, abs=0.1)


def test_no_kernel_donor_or_fold_of_the_default_model_is_a_row():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(300, 8)), np.arange(300) < 14
    y |= (x[:, :2] ** 2).sum(axis=1) > 90
    states = np.where(y, 2, (x[:, :3] ** 2).sum(axis=1) > 2.4)
    predictor = fitted_model(fit("auto", x, states)).density.blocks[0].density.predictor
    cases = predictor._binned(x)
    assert not (predictor.donors.codes[:, None] == cases.codes).all(axis=2).any()
    kernels = [member for member in predictor.ensemble.members if hasattr(member, "landmarks")]
    assert kernels
    for member in kernels:
        points = cases.seen_in(member.view) * member.metric
        assert np.linalg.norm(member.landmarks[:, None] - points, axis=2).min() > 0.05
    gaussian = predictor.fallback
    means = np.vstack([fold.mean for fold in gaussian.folds])
    assert np.linalg.norm(means[:, None] - cases.seen_in(gaussian.view), axis=2).min() > 0.05


@pytest.mark.parametrize("model", ["kde", "knn"])
def test_a_model_that_is_made_of_rows_says_so_and_keeps_no_other_column(model, tmp_path):
    clf = fit(model, *loans(200))
    with pytest.warns(bd.Notice, match="holds the 200 training rows, as the model is made of"):
        clf.save(tmp_path / "model.nc")
    assert "secret" not in contents(tmp_path / "model.nc")[1]
    with pytest.raises(ValueError, match="made of training rows"):
        clf.save(tmp_path / "model.nc", training_rows=False)


@allow_saved_rows
def test_a_regressor_keeps_its_rows_only_if_asked(tmp_path):
    x = loans(100)[0].reset_index(drop=True)
    reg = bd.BayesRegressor(random_state=0).fit(x[["income", "debt"]], x.amount)
    reg.save(tmp_path / "bare.nc")
    reg.save(tmp_path / "whole.nc", training_rows=True)
    assert not np.isin(x[NUMBERS], contents(tmp_path / "bare.nc")[0]).any()
    assert bd.load(tmp_path / "bare.nc").interval(x).identical(reg.interval(x))
    assert bd.load(tmp_path / "whole.nc").loo().elpd == reg.loo().elpd
    with pytest.raises(ValueError, match="training_rows=True"):
        bd.load(tmp_path / "bare.nc").loo()


@allow("The .* rows are not all separate")
@pytest.mark.parametrize("kind", ["plain", "groups", "survey", "many rows"])
def test_a_loaded_model_raises_few_false_alarms(kind, tmp_path):
    def rows(count, seed):
        x, y = loans(count // (5 if kind == "groups" else 1), seed)
        x = x.drop(columns="loan_id").assign(late=np.where(x.debt > 1, x.amount, 0), age=(40 + 9 * x.income).round())
        each = np.repeat(np.arange(len(y)), 5 if kind == "groups" else 1)
        return x.iloc[each].assign(visit=np.random.default_rng(seed).random(len(each))), y[each], each

    x, y, case = rows(40_000 if kind == "many rows" else 1000, 0)
    clf = bd.BayesClassifier("naive_bayes", weighting="survey")
    if kind == "survey":
        kept = np.random.default_rng(50).random(len(y)) < (chance := np.where(x.income > 0, 1, 0.3))
        clf.fit(x[kept], y[kept], sample_weight=1 / chance[kept])
    else:
        clf.fit(x, y, groups=case if kind == "groups" else None)
    clf.save(tmp_path / "model.nc")
    loaded = bd.load(tmp_path / "model.nc")
    assert sum(loaded.monitor(rows(500, seed)[0]).alarm.any() for seed in range(1, 21)) <= 3
    moved = rows(500, 99)[0]
    assert loaded.monitor(moved.assign(tenure=moved.tenure + 0.7)).alarm.sel(feature="tenure")


@pytest.mark.parametrize(("value", "share"), [(999, 0.01), (0, 0.1)])
def test_a_code_among_numbers_raises_an_alarm(value, share, tmp_path):
    fit("lda", *loans(1000)).save(tmp_path / "model.nc")
    new = loans(1000, seed=1)[0]
    new.loc[new.index[: int(1000 * share)], "tenure"] = value
    result = bd.load(tmp_path / "model.nc").monitor(new)
    assert result.feature[result.alarm].values.tolist() == ["tenure"]
    assert result.measure.sel(feature="tenure") == f"share of {value}"


class TestCommands:
    @pytest.fixture(autouse=True)
    def files(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        for name, (x, y) in {"past": loans(1200), "new": loans(800, 1), "worse": loans(800, 2, shift=1.5)}.items():
            days = pd.date_range("2024", periods=len(y), freq="4h").date
            x.assign(bad=np.where(y, "yes", "no"), issued=days, branch=np.arange(len(y)) % 3).to_csv(
                f"{name}.csv", index=False
            )
        (tmp_path / "costs.csv").write_text("action,yes,no\nlend,0.6 * amount,-0.2 * amount\nrefuse,0,0\n")

    def fit(self, options=""):
        return self.figures(f"fit past.csv --target bad --loss costs.csv --model lda --ignore branch -o m.nc {options}")

    def figures(self, line):
        return json.loads(run(f"{line} --json").stdout)

    @pytest.mark.parametrize("time", ["", "--time issued --every month"])
    def test_the_report_has_the_figures_of_the_fit(self, time):
        fitted, reported = self.fit(time), self.figures("report m.nc -o r.html")
        assert "secret" not in contents("m.nc")[1]
        assert [reported[key] for key in ("risk", "auc")] == [pytest.approx(fitted[key]) for key in ("risk", "auc")]

    def test_other_columns_take_the_training_file_again(self):
        self.fit("--training-rows")
        expected = self.figures(line := "report m.nc -o r.html --by branch --by region --capacity lend=3 --per issued")
        self.fit()
        assert "--data" in run(line, code=1).stderr
        assert "does not hold the rows" in run(f"{line} --data new.csv", code=1).stderr
        found = self.figures(f"{line} --data past.csv")
        assert found["risk"] == pytest.approx(expected["risk"])
        assert pd.DataFrame(found["by"]["region"]).loc["risk"].tolist() == pytest.approx(
            pd.DataFrame(expected["by"]["region"]).loc["risk"].tolist()
        )

    @allow_scoring_training_rows
    def test_training_rows_are_known_again(self):
        fitted, tested = self.fit(), self.figures("report m.nc -o r.html --test past.csv")
        assert (tested["trials"], tested["risk"]) == ("loo", pytest.approx(fitted["risk"]))

    def test_a_month_that_costs_more_is_an_alarm_and_the_report_has_one_verdict(self, tmp_path):
        self.fit("--time issued --every month")
        assert run("monitor m.nc new.csv").stdout.startswith("No alarm")
        assert run("monitor m.nc worse.csv", code=3).stdout.startswith("Alarm: these 800 rows did clearly worse")
        for text in (run("report m.nc --test worse.csv -o r.html").stdout, (tmp_path / "r.html").read_text("utf-8")):
            assert "did worse than the training cases had promised" in text
            assert "near the promise" not in text
