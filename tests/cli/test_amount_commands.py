"""An amount from a file of past days to tomorrow's orders, by the commands."""

import json

import numpy as np
import pandas as pd
import pytest
from samples import run

import bayes_decide as bd

FIT = "fit past.csv --target sold --amount --censored out --ignore stock -o model.nc"
RATES = "--under 'Price - 1' --over 1"
LOSS = bd.LinearLoss("price - 1", 1)


def days(seed, rows=400):
    rng = np.random.default_rng(seed)
    heat, shop, stock = rng.normal(20, 5, rows).round(1), rng.choice(["quay", "mall"], rows), rng.integers(30, 70, rows)
    wanted = rng.poisson(1.5 * heat + 10 * (shop == "quay"))
    table = {"day": pd.date_range("2024-01-01", periods=rows), "heat": heat, "shop": shop, "stock": stock}
    outcome = {"sold": np.minimum(wanted, stock), "out": np.where(wanted >= stock, "Yes", "no")}
    return pd.DataFrame(table | {"price": rng.choice([2.5, 3.0], rows)} | outcome)


def figures(line, code=0):
    return json.loads(run(f"{line} --json", code).stdout)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    days(0).to_csv("past.csv", index=False)
    days(1).to_csv("new.csv", index=False)
    return tmp_path


def test_the_four_commands_agree_with_python(folder):
    fitted, past, new = figures(f"{FIT} {RATES}"), days(0), days(1)
    columns = ["day", "heat", "shop", "price"]
    with pytest.warns(bd.Notice, match="weekday"):
        reg = bd.BayesRegressor(loss=LOSS).fit(past[columns], past["sold"], censored=past["out"] == "Yes")
    assert fitted["risk"] == pytest.approx(bd.risk(reg.loo_trials(), LOSS).risk.item())

    run("decide model.nc new.csv --reasons 1 -o orders.csv")
    orders = pd.read_csv("orders.csv")
    np.testing.assert_array_equal(orders["decision"], reg.predict(new[columns]))
    np.testing.assert_array_equal(orders["predicted_upper"], reg.interval(new[columns]).upper)
    assert orders["reason_1"].str.match("heat is|shop is").mean() > 0.95

    tested = figures("report model.nc --test new.csv --against stock --by shop -o report.html")
    trials = reg.trials(new[columns], new["sold"], censored=new["out"] == "Yes")
    by_python = bd.risk(trials, LOSS, against=new["stock"])
    assert (tested["risk"], tested["saving"]) == pytest.approx((by_python.risk.item(), by_python.saving.item()))
    assert "What a service level costs" in (folder / "report.html").read_text("utf-8")
    assert figures("report model.nc -o report.html")["risk"] == pytest.approx(fitted["risk"], rel=0.02)
    assert figures("report model.nc --data past.csv --against stock -o report.html")["verdict"] == "better"

    assert figures("monitor model.nc orders.csv")["risk"] == pytest.approx(tested["risk"])
    new.assign(sold=new["sold"] // 2, out="no").to_csv("slump.csv", index=False)
    assert "fell below their 90% interval" in run("monitor model.nc slump.csv", 3).stdout
    assert "'predicted_median'" in run(f"{FIT.replace('past', 'orders')} {RATES}").output


def test_a_loss_file_a_capacity_and_a_backtest(folder):
    (folder / "vans.csv").write_text('action,cost\nsmall,"10 + 3 * max(state - 35, 0)"\nlarge,25\n')
    fitted = figures(f"{FIT} --loss vans.csv --capacity large=20 --batch 100 --time day --every quarter")
    assert fitted["trials"] == "backtest"
    assert figures("decide model.nc new.csv -o vans_out.csv")["decisions"] == {"small": 320, "large": 80}
    assert figures("report model.nc -o report.html")["risk"] == pytest.approx(fitted["risk"], rel=0.04)
    assert figures(f"decide model.nc new.csv {RATES.replace('Price', 'price')} --capacity none -o o.csv")["rows"] == 400


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"fit past.csv --target shop --amount {RATES} -o model.nc", "Row 2, column 'shop'"),
        (f"fit past.csv --target shop {RATES} -o model.nc", "Fit with --amount"),
        ("fit past.csv --target day -o model.nc", "add --amount"),
        (f"{FIT} --under 2", "Give both --under and --over"),
        (f"{FIT} --under prize --over 1", "Did you mean 'price'"),
        (f"{FIT} --under 0 --over 1", "above zero"),
        (f"{FIT.replace('out ', 'shop ')} {RATES}", "Write yes or no"),
        (f"{FIT} {RATES} --model lda", "'line'"),
    ],
)
def test_mistakes_are_named(line, message):
    assert message in " ".join(run(line, 1).output.split())
