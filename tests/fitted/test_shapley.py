"""The arithmetic of Shapley values, on games that are given as formulas."""

import itertools

import numpy as np
import pytest
from scipy.special import log_expit

from bayes_decide.fitted.shapley import design


def estimate(game, players, coalitions=None):
    """`game` gives values by (coalition, obs)."""
    chosen = design(players, coalitions)
    values = game(chosen.coalitions)[..., None]
    value, error = chosen.estimate(values, np.zeros((values.shape[1], players), dtype=bool))
    return value[..., 0], error[..., 0]


@pytest.mark.parametrize("players", [1, 2, 3, 4, 5, 6])
def test_small_games_match_the_mean_over_all_orders(players, rng):
    table, expected = rng.normal(size=(2**players, 3)), np.zeros((3, players))
    orders = list(itertools.permutations(range(players)))
    for order in orders:
        visited = np.cumsum([0, *(2**player for player in order)])
        expected[:, order] += np.diff(table[visited], axis=0).T / len(orders)
    value, error = estimate(lambda members: table[members @ 2 ** np.arange(players)], players)
    np.testing.assert_allclose(value, expected, atol=1e-11)
    assert not error.any()


@pytest.mark.parametrize("players", [9, 12, 101])
def test_a_sampled_design_is_exact_for_interactions_of_two(players, rng):
    own, pairs = rng.normal(size=players), np.triu(rng.normal(size=(players, players)), 1)
    value, _ = estimate(lambda members: (members @ own + (members @ pairs * members).sum(axis=1))[:, None], players)
    np.testing.assert_allclose(value[0], own + (pairs + pairs.T).sum(axis=1) / 2, atol=1e-9)


@pytest.mark.parametrize(("players", "coalitions"), [(9, None), (10, 1000), (12, 300), (12, 4000), (40, None)])
def test_a_design_keeps_to_its_budget_and_repeats_no_coalition(players, coalitions):
    members = design(players, coalitions).coalitions
    assert len(np.unique(members, axis=0)) == len(members) == 2 + (coalitions or 6 * players)


def test_the_stated_error_is_honest(rng):
    slopes = rng.normal(size=(12, 400))

    def game(members):
        return log_expit(members @ slopes)

    (value, error), (exact, none) = estimate(game, 12), estimate(game, 12, 2**12)
    assert not none.any()
    np.testing.assert_allclose(value.sum(axis=1), exact.sum(axis=1), atol=1e-10)
    assert np.mean(abs(value - exact) <= 2 * error) > 0.92
    assert np.mean(abs(value - exact) <= 2 * (error / 3)) < 0.7  # nor is it several times too large


def test_a_player_who_changes_nothing_gets_nothing_from_a_sample(rng):
    slopes = rng.normal(size=(12, 5)) * (np.arange(12) != 4)[:, None]
    value, error = estimate(lambda members: log_expit(members @ slopes), 12)
    assert not value[:, 4].any()
    assert np.delete(error, 4, axis=1).all()
