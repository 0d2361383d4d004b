import os
import re
import shutil

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from samples import blobs, fit, gaussian_trials, pima
from scipy import stats

import bayes_decide as bd

HOSTILE = "<script>document.title='run'</script>$x^$"
LOSS = bd.Loss.binary(positive="Yes", negative="No", miss=5)


@pytest.fixture(scope="module")
def page():
    """A phone-sized page in a real browser: the one named by CHROMIUM, or else one on the PATH."""
    from playwright.sync_api import sync_playwright

    found = os.environ.get("CHROMIUM") or next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if found is None and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=found, args=["--disable-background-networking"])
        yield browser.new_context(viewport={"width": 360, "height": 740}, offline=True).new_page()
        browser.close()


def opened(page, path):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    assert [url for url in requests if not url.startswith(("data:", "file:"))] == []
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    return page.inner_text("#answer")


def test_the_report_opens_with_the_answer(page, tmp_path):
    x, y, x_test, y_test = pima()
    clf = fit("lda", x, y, loss=LOSS)
    bd.write_report(clf, path := tmp_path / "report.html", test=(x_test, y_test))
    answer, result = opened(page, path), bd.risk(clf.trials(x_test, y_test), LOSS)
    assert "“No” when the probability of “Yes” is below 17%" in answer
    assert f"What that saves: {result.saving:.3g} a case" in answer
    assert (
        f"Is the saving clear? Yes. Its 90% range is {result.saving_lower:.3g} to {result.saving_upper:.3g}" in answer
    )
    assert f"costs {result.risk:.3g} a case." in page.inner_text("#details")
    assert page.locator("#answer").bounding_box()["height"] < 600  # the first screen of a phone
    for_the_manager = page.inner_text("body").partition("For the specialist")[0]
    assert not re.search("pseudo|bootstrap|Gaussian|posterior", for_the_manager)
    assert page.pdf().startswith(b"%PDF")


def test_26_states_and_hostile_labels(page, tmp_path):
    x, y = blobs((12,) * 26, features=4)
    bd.write_report(
        fit("lda", pd.DataFrame(x).rename(columns={0: HOSTILE}), [f"{HOSTILE}{k}" if k == 3 else f"s{k}" for k in y]),
        path := tmp_path / "r.html",
        by=HOSTILE,
        unit=HOSTILE,
        origin=HOSTILE,
    )
    opened(page, path)
    assert page.title() == "Decision report"
    assert HOSTILE in page.inner_text("body")


def test_a_useless_classifier_is_called_so(page, tmp_path, rng):
    bd.write_report(bd.Trials.from_proba(rng.random(300), np.arange(300) % 5 == 0), path := tmp_path / "r.html")
    assert "Keep to always choosing “False”: deciding by the model does no better" in opened(page, path)


def test_plots_draw_their_numbers_on_the_given_axes():
    trials, two = gaussian_trials([0, 1], 400), bd.Loss.binary(positive=1, negative=0, miss=2)
    x, y = blobs((30, 30), features=2)
    rule, known = (
        bd.minimax(trials, two),
        bd.BayesClassifier.from_distributions({0: stats.norm(), 1: stats.norm(2)}, random_state=0),
    )
    draws = {
        "densities": lambda ax: bd.plot_densities(known, loss=two, ax=ax),
        "risk": lambda ax: bd.plot_curve(bd.risk_curve(trials, two), ax=ax, minimax=rule),
        "roc": lambda ax: bd.roc(trials).plot(ax=ax, points={"best": bd.roc(trials).operating_point(two)}),
        "regions": lambda ax: bd.plot_regions(fit("gaussian", x, y), ax=ax),
        "rates": lambda ax: bd.plot_rates(bd.risk(trials, two), ax=ax),
        "comparison": lambda ax: bd.plot_comparison(
            bd.compare({name: fit(name, x, y) for name in ("lda", "kde")}), ax=ax
        ),
        "regression": lambda ax: bd.plot_regression(bd.BayesRegressor().fit(x[:, :1], x[:, 1]), ax=ax),
        "learning": lambda ax: bd.plot_curve(bd.learning_curve(bd.BayesClassifier("lda"), x, y), ax=ax),
    }
    draws |= {
        f: lambda ax, f=f: bd.plot_curve(f(trials), ax=ax)
        for f in (bd.cost_curve, bd.decision_curve, bd.reject_curve, bd.calibration)
    }
    figure, panels = plt.subplots(3, 4)
    drawn = dict(zip(draws, panels.flat, strict=True))
    assert all(draw(drawn[name]) is drawn[name] and drawn[name].get_xlabel() for name, draw in draws.items())
    figure.canvas.draw()
    assert drawn["densities"].lines[-1].get_xdata()[0] == pytest.approx(1 - np.log(2) / 2, abs=0.02)
    assert drawn["risk"].lines[-1].get_ydata()[0] == rule.risk
    plt.close(figure)
