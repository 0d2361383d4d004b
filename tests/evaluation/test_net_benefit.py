"""The uncertainty of a decision curve."""

import numpy as np
import pytest

import bayes_decide as bd

THRESHOLDS = np.array([0.6, 0.1, 0.3])


def sample(rng, rows):
    p = rng.beta(1, 3, rows)
    return p, (rng.random(rows) < p).astype(int)


def test_the_chances_are_those_of_a_literal_dirichlet(rng):
    p, y = sample(rng, 120)
    curve = bd.decision_curve(bd.Trials.from_proba(p, y), thresholds=THRESHOLDS)
    for t in THRESHOLDS:
        counts = np.bincount(2 * y + (p >= t), minlength=4)
        quiet, false_alarm, miss, hit = rng.dirichlet(counts + 2 * np.repeat([1 - t, t], 2), 100_000).T
        model, on_all = hit - false_alarm * t / (1 - t), hit + miss - (quiet + false_alarm) * t / (1 - t)
        own = curve.sel(threshold=t)
        assert own.probability_beats_all == pytest.approx(np.mean(model > on_all), abs=0.03)
        assert own.probability_beats_none == pytest.approx(np.mean(model > 0), abs=0.03)
        assert own.probability_useful == pytest.approx(np.mean((model > 0) & (model > on_all)), abs=0.03)


@pytest.mark.parametrize("copies", [1, 5])
def test_intervals_cover_and_groups_count_once(rng, copies):
    many = rng.beta(1, 3, 1_000_000)[:, None]
    truth = ((many >= THRESHOLDS) * (many - (1 - many) * THRESHOLDS / (1 - THRESHOLDS))).mean(axis=0)
    covered = []
    for _ in range(100):
        p, y = (np.repeat(part, copies) for part in sample(rng, 150))
        trials = bd.Trials.from_proba(p, y, groups=np.repeat(range(150), copies) if copies > 1 else None)
        curve = bd.decision_curve(trials, thresholds=THRESHOLDS)
        covered.append((curve.net_benefit_lower <= truth) & (truth <= curve.net_benefit_upper))
    assert 0.86 < np.mean(covered) < 0.98


def test_a_known_prevalence_leaves_acting_on_all_certain(rng):
    curve = bd.decision_curve(bd.Trials.from_proba(*sample(rng, 100)), class_prior={0: 0.9, 1: 0.1})
    assert curve.act_on_all_lower.values == pytest.approx(curve.act_on_all_upper.values)
    assert ((curve.net_benefit_lower <= curve.net_benefit) & (curve.net_benefit <= curve.net_benefit_upper)).all()


def test_a_class_prior_also_changes_the_mix_of_the_negatives():
    """The positive state is mistaken for "near" always, and for "far" never."""
    table = np.repeat([[0.5, 0.5, 0], [0.5, 0.5, 0], [0, 0, 1]], 10, axis=0)
    trials = bd.Trials.from_proba(table, np.repeat(["ill", "near", "far"], 10), states=["ill", "near", "far"])
    mix = {"ill": 0.2, "near": 0.1, "far": 0.7}
    curve = bd.decision_curve(trials, positive="ill", thresholds=[0.5], class_prior=mix)
    assert curve.net_benefit.item() == pytest.approx(0.2 - 0.1)


def test_a_model_that_flags_no_one_or_one_wrongly_is_not_useful(rng):
    p, y = np.append(np.full(999, 0.02), 0.07), np.append(rng.random(999) < 0.02, 0).astype(int)
    curve = bd.decision_curve(bd.Trials.from_proba(p, y), thresholds=[0.01, 0.05, 0.1])
    assert curve.probability_useful.values == pytest.approx([0, 0.1, 0], abs=0.1)
    assert curve.probability_beats_all[0] == curve.probability_beats_none[2] == 0
