"""Intervals on a row allow for cases that have several rows."""

import numpy as np
import pytest
from notices import allow_copies, allow_misfit
from samples import fit
from scipy.special import expit

import bayes_decide as bd


def visits(seed, cases=30, each=20):
    """A case keeps its state and most of its value. For a new case, the log odds of state 1 are x - 0.5."""
    rng = np.random.default_rng(seed)
    state, case = rng.permutation(cases) % 2, np.repeat(np.arange(cases), each)
    x = (state + 0.95 * rng.normal(size=cases))[case] + np.sqrt(1 - 0.95**2) * rng.normal(size=len(case))
    return x[:, None], state[case], case


@allow_copies
@allow_misfit
@pytest.mark.parametrize(("is_grouped", "least", "most"), [(True, 0.85, 1), (False, 0, 0.6)])
def test_row_intervals_cover_the_chance_of_a_new_case(is_grouped, least, most):
    new, covered = np.array([[-1.0], [0.5], [2.0]]), []
    for seed in range(25):
        x, y, case = visits(seed)
        found = fit("lda", x, y, groups=case if is_grouped else False).decide(new, interval=0.9).sel(action=0)
        covered.append(
            (found.expected_loss_lower < expit(new[:, 0] - 0.5)) & (found.expected_loss_upper > expit(new[:, 0] - 0.5))
        )
    assert least <= np.mean(covered) <= most


def test_a_file_without_rows_gives_the_same_intervals_and_novelty(tmp_path):
    x, y, case = visits(0)
    (clf := fit("lda", x, y, groups=case)).save(tmp_path / "model.nc")
    ours, loaded = (
        model.decide([[0.5], [5.0]], interval=0.9, novel="ask") for model in (clf, bd.load(tmp_path / "model.nc"))
    )
    np.testing.assert_allclose(loaded.expected_loss_upper, ours.expected_loss_upper)
    np.testing.assert_allclose(loaded.novelty, ours.novelty)
