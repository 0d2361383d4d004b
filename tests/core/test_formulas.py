"""Costs as formulas of columns."""

import numpy as np
import pandas as pd
import pytest

import bayes_decide as bd

ROWS = pd.DataFrame(
    {"amount": [100, 900], "rate": [0.1, 0.2], "loan size": [3, 4], "yield": [2, 5], "a.b": [7, 8], "größe": [1, 2]}
)


def costs(text, data=ROWS):
    loss = bd.Loss.by_action({"act": {0: text, 1: text}})
    return bd.decide([0.5, 0.5], loss, data=data).expected_loss.values[:, 0].tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0.6*amount", [60, 540]),
        ("-rate * amount", [-10, -180]),
        ("=60% * (amount - 50) / 2", [15, 255]),
        ("min(amount, 500, 1e3 * rate + 150) + MAX(0;rate)", [100.1, 350.2]),
        ("`loan size` * 'loan size' - \"a.b\"", [2, 8]),
        ("yield × a.b − größe", [13, 38]),
        ("-yield^2 + 2**größe", [-2, -21]),
        ("amount-rate", [99.9, 899.8]),
        ("1/4", [0.25, 0.25]),
    ],
)
def test_a_formula_is_its_arithmetic(text, expected):
    assert costs(text) == pytest.approx(expected)


def test_a_column_of_exactly_that_name_wins():
    assert costs("amount * rate", ROWS.assign(**{"amount * rate": [1, 2]})) == [1, 2]


def test_unsigned_columns_do_not_wrap():
    assert costs("a - b", {"a": np.uint8([1, 2]), "b": np.uint8([3, 3])}) == [-2, -1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.6*amont", "names the column 'amont'.*Did you mean 'amount'"),
        ("2 * loan size", "backticks"),
        ("0,6 * amount", "comma after 0"),
        ("min(1,500, amount)", "comma after 1"),
        ("max(amount)", "two or more"),
        ("2 * log(amount)", "Only min and max"),
        ("(amount + 1", "bracket"),
        ("amount // 2 + 1", "A formula has"),
        ("2 * amount % 7", "holds '%'"),
        ("1 / (amount - 900)", "inf at position 1"),
        ("9^9^9^9 * amount", "inf at position 0"),
        ("1 + __import__('os').getcwd()", "holds '.'"),
        ("-" * 600 + "1", "longer than"),
        ("(" * 240 + "1" + ")" * 240, "bracket"),
    ],
)
def test_what_is_no_formula_is_refused_with_the_cause(text, message):
    with pytest.raises(ValueError, match=message):
        costs(text)


@pytest.mark.parametrize("text", ["0.6 amount", "0.6amount", "amount 2", "amount (x2)"])
def test_no_error_suggests_a_column_that_would_change_the_cost(text):
    with pytest.raises(ValueError, match="formula") as error:
        costs(text)
    assert "Did you mean" not in str(error.value)


def test_a_loss_lists_the_columns_of_its_formulas():
    loss = bd.Loss.by_action(
        {"lend": {"bad": "0.6 * amount", "good": "-rate * amount"}, "no": {"bad": 0, "good": "a-b"}}
    )
    assert set(loss.columns) == {"amount", "rate", "a-b"}


def test_formulas_follow_the_rows_into_folds_and_files(rng, tmp_path):
    y = rng.integers(2, size=200)
    X, rates = pd.DataFrame({"amount": rng.gamma(5 + y, 100)}), pd.DataFrame({"rate": rng.uniform(0.3, 0.9, 200)})
    formula = bd.Loss.binary(positive=1, negative=0, miss="0.6 * amount", false_alarm="rate * amount")
    plain = bd.Loss.binary(positive=1, negative=0, miss=0.6 * X.amount, false_alarm=rates.rate * X.amount)
    with pytest.warns(bd.Notice, match="training rows"):
        bd.BayesClassifier("lda", loss=formula).fit(X, y, data=rates).save(tmp_path / "m.nc", training_rows=True)
    clf = bd.load(tmp_path / "m.nc")
    assert bd.risk(clf.loo_trials(), clf.loss).risk == pytest.approx(bd.risk(clf.loo_trials(), plain).risk.item())
