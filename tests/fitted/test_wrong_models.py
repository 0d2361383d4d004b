"""Novelty, intervals and estimated class priors, when the model is right and when its shape is wrong."""

import numpy as np
import pandas as pd
import pytest
from samples import fit

import bayes_decide as bd
from bayes_decide.fitted.novelty import density_check

NOISE = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "t": lambda rng, shape: rng.standard_t(3, shape),
    "zero-inflated": lambda rng, shape: rng.lognormal(size=shape) * (rng.random(shape) < 0.3),
}


def rows_of(noise, count, seed, share=0.5, features=3):
    """The state, which is 1 in this share of the rows, shifts or scales the noise."""
    rng = np.random.default_rng(seed)
    y = (rng.random(count) < share).astype(int)
    x = NOISE[noise](rng, (count, features))
    return (x * (1 + y[:, None]) if noise == "zero-inflated" else x + y[:, None]), y


def share_called_novel(clf, noise, level, seed=1):
    return np.mean(clf.decide(rows_of(noise, 20_000, seed)[0], novel=-1, novelty_level=level).decision == -1)


@pytest.mark.parametrize("model", ["gaussian", "auto"])
@pytest.mark.parametrize("noise", NOISE)
def test_ordinary_rows_are_called_novel_at_the_stated_level(noise, model):
    clf = fit(model, *rows_of(noise, 3000, seed=0))
    assert share_called_novel(clf, noise, 0.001) < 0.003  # the third of 3,000 rows lies further in under 1% of samples
    assert share_called_novel(clf, noise, 0.05) == pytest.approx(0.05, abs=0.015)
    assert clf.decide([[1e4, -1e4, 1e4]], novel=-1).decision.item() == -1


@pytest.mark.parametrize("noise", ["t", "zero-inflated"])
def test_a_level_that_the_rows_cannot_resolve_gets_a_notice(noise):
    shares = []
    for seed in range(2, 12):
        clf = fit("gaussian", *rows_of(noise, 499, seed))
        with pytest.warns(bd.Notice, match="499 of them cannot resolve a novelty level of 0.001.* 0.20% of ordinary"):
            shares.append(share_called_novel(clf, noise, 0.001))
    assert np.mean(shares) == pytest.approx(1 / 500, rel=3 / np.sqrt(len(shares)))


def test_a_right_model_resolves_a_level_beyond_its_rows():
    fits = (fit("gaussian", *rows_of("normal", 199, seed), random_state=seed + 50) for seed in range(20))
    shares = [share_called_novel(clf, "normal", 0.001, seed) for seed, clf in enumerate(fits, 100)]
    assert np.mean(shares) == pytest.approx(0.001, abs=3 * np.std(shares) / np.sqrt(len(shares)))


@pytest.mark.parametrize(("count", "features"), [(24, 2), (60, 10), (2000, 3)])
@pytest.mark.parametrize("model", ["gaussian", "lda", "naive_bayes"])
def test_a_right_model_is_not_refuted(model, count, features):
    for seed in range(5):
        x, y = rows_of("normal", count, seed, features=features)
        fit(model, x, y).decide(x[:1], interval=0.9)


@pytest.mark.parametrize("kind", ["flags", "counts"])
def test_a_right_model_of_discrete_columns_is_not_refuted(kind):
    for rng in map(np.random.default_rng, range(5)):
        y = rng.integers(2, size=(500, 1))
        x = pd.DataFrame(rng.random((500, 3)) < 0.2 + 0.4 * y if kind == "flags" else rng.poisson(2 + 2 * y))
        fit(bd.NaiveBayes(default="count"), x, y[:, 0]).decide(x[:1], interval=0.9)


def test_heavy_tails_refute_a_gaussian():
    x, y = rows_of("t", 500, seed=0)
    clf = fit("gaussian", x, y)
    clf.decide(x[:1])
    with pytest.warns(bd.Notice, match="The intervals assume that the model is right"):
        clf.decide(x[:1], interval=0.9)
    with pytest.warns(bd.Notice, match="The values of measuring assume that the model is right"):
        clf.value_of_information([[np.nan, 0, 0]])


def test_an_interaction_that_the_model_misses_is_named(rng):
    x = pd.DataFrame(rng.standard_normal((500, 2)), columns=["u", "v"])
    with pytest.warns(bd.Notice, match="is off for some values of 'u' and 'v' together"):
        fit("naive_bayes", x, x.u * x.v > 0).decide(x[:1], interval=0.9)


@pytest.mark.parametrize("noise", ["normal", "zero-inflated"])
def test_an_estimated_class_prior_covers_the_new_mix(noise):
    runs, ours, by_likelihood = 40, [], []
    for seed in range(runs):
        clf, new = fit("gaussian", *rows_of(noise, 60, seed)), rows_of(noise, 500, seed + runs, share=0.2)[0]
        ours.append(clf.estimate_class_prior(new))
        by_likelihood.append(bd.estimate_class_prior(clf.decide(new).probability, assumed_prior=clf.class_prior_))

    def coverage(priors):
        return np.mean([prior.interval().loc[1, "lower"] < 0.2 < prior.interval().loc[1, "upper"] for prior in priors])

    assert coverage(ours) > 0.9 - 2 * np.sqrt(0.9 * 0.1 / runs) > coverage(by_likelihood)


def test_more_normal_rows_than_are_simulated_are_not_called_heavy_tailed():
    rng, y = np.random.default_rng(0), np.arange(20_000) % 2
    fits = (bd.BayesClassifier("lda", random_state=seed).fit(rng.normal(y)[:, None], y) for seed in range(60))
    assert min(density_check(clf._fitted.marginal).tail_fit for clf in fits) > 0.001
