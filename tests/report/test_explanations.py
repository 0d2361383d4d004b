"""Explanations in words and in pictures."""

import numpy as np
import pandas as pd
import pytest
from samples import blobs, fit
from scipy import stats
from scipy.special import expit

import bayes_decide as bd
from bayes_decide.fitted.reasons import fact
from bayes_decide.report.sentences import reasons_in_words

LOSS = bd.Loss.by_action({"lend": {0: -1, 1: 4}, "refuse": {0: 0, 1: 0}})


def explained(sizes=(50, 50), features=4, loss=LOSS, names=None):
    x, y = blobs(sizes, features, gap=0.4)
    x = pd.DataFrame(x, columns=names or [f"x{place}" for place in range(features)])
    return fit("lda", x, y).explain(x[::5], loss)


def labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


@pytest.mark.parametrize(
    ("feature", "value", "words"),
    [
        ("Records", "yes", "Records is yes"),
        ("Income", None, "Income is not measured"),
        ("Income", 129.0, "Income is 129"),
        ("Debt", 1234567.0, "Debt is 1,234,567"),
        ("ratio", 0.2210000038146972, "ratio is 0.221"),
        (2, np.True_, "Column 2 is True"),
    ],
)
def test_a_cell_in_words(feature, value, words):
    assert fact(feature, value) == words


def test_reasons_name_the_value_and_leave_a_rank_empty():
    x = pd.DataFrame({"Income": [1, 2, np.nan, np.nan, np.nan, 7, 8, 9, 8, 7], "Records": list("yyyynnnnny")})
    clf = fit("naive_bayes", x, ["bad"] * 5 + ["good"] * 5, gaps="informative")
    words = reasons_in_words(clf.explain(x[4:5], top=2, decision=["bad"]))
    assert words.to_dict("index") == {4: {"reason_1": "Income is not measured", "reason_2": ""}}


def test_one_case_leads_from_the_class_prior_to_the_probability():
    case = explained(features=12).isel(obs=0)
    ax = bd.plot_explanation(case, top=3)
    ends, break_even = ax.lines[-2].get_xdata(), ax.lines[-1].get_xdata()[0]
    state, threshold = (1, 0.2) if case.decision == "refuse" else (0, 0.8)
    np.testing.assert_allclose(expit(ends), [case.class_prior[state], case.probability[state]])
    assert expit(break_even) == pytest.approx(threshold)
    assert sum(bar.get_width() for bar in ax.patches) == pytest.approx(ends[1] - ends[0])
    assert labels(ax)[-2] == "9 other features"


def test_several_states_are_drawn_as_odds_or_one_at_a_time():
    loss = bd.Loss.by_action({"act": {0: 0, 1: 1, 2: 9}, "wait": {0: 4, 1: 2, 2: 0}})
    case = explained((40, 40, 40), loss=loss).isel(obs=[0])
    assert bd.plot_explanation(case).get_xlabel().startswith("Odds on")
    ends = bd.plot_explanation(case, state=2).lines[-1].get_xdata()
    np.testing.assert_allclose(np.exp(ends), [case.class_prior[2], case.probability[0, 2]])


def test_many_rows_rank_the_features_by_their_mean_support():
    result = explained()
    ranked = abs(result.support).mean("obs").to_series().sort_values(ascending=False)
    assert labels(bd.plot_explanation(result, top=3)) == list(ranked.index[:3])


def test_odd_names_stay_text_and_leave_room_for_the_bars():
    result = explained(names=[r"$\oops$", "_hidden", "very long " * 30, "two\nlines"])
    for shown in result, result.isel(obs=0):
        ax = bd.plot_explanation(shown)
        ax.figure.canvas.draw()
        assert ax.get_position().width > 0.4
        assert any(r"\$\oops\$" in label for label in labels(ax))


def test_infinite_evidence_is_drawn_to_the_edge():
    clf = bd.BayesClassifier.from_distributions({"a": stats.uniform(0, 1), "b": stats.norm()})
    result = clf.explain([2.0, 0.5])
    assert labels(bd.plot_explanation(result.isel(obs=0)))[-1] == "After: 100%"
    assert labels(bd.plot_explanation(result.isel(obs=0), state="a"))[-1] == "After: 0%"
    assert np.isfinite([bar.get_width() for bar in bd.plot_explanation(result).patches]).all()


def test_other_results_are_refused():
    with pytest.raises(TypeError, match="result of clf.explain"):
        bd.plot_explanation(explained().evidence)
    with pytest.raises(ValueError, match="Use state="):
        bd.plot_explanation(explained().sel(state=0))
