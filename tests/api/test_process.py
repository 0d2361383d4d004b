"""Processes, against published values, brute force and their own runs."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayes_decide as bd

SIDES, EVEN = ["left", "right"], {"left": 0.5, "right": 0.5}
EARS = pd.DataFrame([[0.85, 0.15], [0.15, 0.85]], SIDES, ["growl left", "growl right"])
RESET = pd.DataFrame(0.5, SIDES, SIDES)
GAUGE = {"left": stats.norm(0, 1), "right": stats.norm(1, 1)}


def loss_of(states, **costs):
    return bd.Loss.by_action({action: dict(zip(states, own, strict=True)) for action, own in costs.items()})


def tiger(**options):
    tables = {"readings": {"listen": EARS}, "transitions": {"left": RESET, "right": RESET}, "discount": 0.95}
    return bd.Process(loss_of(SIDES, listen=(1, 1), left=(100, -10), right=(-10, 100)), **(tables | options))


def wald(gauge=GAUGE, price=1, **options):
    loss = loss_of(SIDES, read=(price, price), left=(0, 100), right=(100, 0))
    return bd.Process(loss, readings={"read": gauge}, final=SIDES, **options)


def random_tables(seed, states, actions=3):
    rng = np.random.default_rng(seed)
    moves, readings = (rng.dirichlet(np.full(size, 0.4), (actions, states)) for size in (states, 3))
    return rng.uniform(-3, 10, (actions, states)), moves, readings


def process_of(costs, moves, readings, **options):
    loss = bd.Loss.from_matrix(costs, rows="action", states=range(costs.shape[1]), actions=range(len(costs)))
    frames = [dict(enumerate(map(pd.DataFrame, tables))) for tables in (moves, readings)]
    return bd.Process(loss, transitions=frames[0], readings=frames[1], **options)


@pytest.mark.parametrize(
    ("make", "value", "low"),
    [(tiger, -19.3714, 0.0397), (lambda: tiger(discount=0.75), -1.9334, 0.0526), (wald, 9.729, 0.0405)],
)
def test_known_values_and_thresholds(make, value, low):
    process = make()
    decided = process.decide(EVEN).min("action")
    assert decided.expected_loss.item() == pytest.approx(value, rel=1e-3)
    assert decided.expected_loss_lower.item() == pytest.approx(value, rel=1e-3)
    assert process.thresholds() == pytest.approx([low, 1 - low], abs=3e-4)


def test_the_wildcatter_tests_once():
    ground = ["dry", "wet", "soaking"]
    loss = loss_of(ground, test=(10, 10, 10), drill=(70, -50, -200), leave=(0, 0, 0))
    seismic = pd.DataFrame([[0.6, 0.3, 0.1], [0.3, 0.4, 0.3], [0.1, 0.4, 0.5]], ground)
    process = bd.Process(loss, readings={"test": seismic}, final=["drill", "leave"], horizon=2)
    assert process.decide([0.5, 0.3, 0.2], states=ground).expected_loss[0].values == pytest.approx([-22.5, -20, 0])


def test_a_seen_state_is_solved_exactly():
    ages = ["young", "middle", "old"]
    wait = pd.DataFrame([[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], ages, ages)
    moves = {"wait": wait.iloc[::-1, ::-1], "cut": pd.DataFrame([[1, 0, 0]] * 3, ages, ages)}
    forest = bd.Process(
        loss_of(ages, wait=(0, 0, -4), cut=(0, -1, -2)), readings="state", transitions=moves, discount=0.9
    )
    decided = forest.decide(np.eye(3), states=ages)
    assert decided.expected_loss.min("action").values == pytest.approx([-26.244, -29.484, -33.484])
    assert set(decided.decision.values) == {"wait"}
    assert forest.update({"young": 1, "middle": 0, "old": 0}, "wait", "middle").values.tolist() == [[0, 1, 0]]


@pytest.mark.parametrize("states", [2, 3, 5])
def test_a_horizon_agrees_with_the_whole_tree(states):
    costs, moves, readings = random_tables(states, states)

    def by_action(mass, steps):
        later = [sum(by_action(mass @ move * row, steps - 1).min() for row in table.T) if steps > 1 else 0
                 for move, table in zip(moves, readings, strict=True)]  # fmt: skip
        return costs @ mass + 0.9 * np.array(later)

    process = process_of(costs, moves, readings, horizon=4, discount=0.9)
    beliefs = np.random.default_rng(0).dirichlet(np.ones(states), 3)
    for step in (0, 2):
        decided, truth = (
            process.decide(beliefs, states=range(states), step=step),
            [by_action(b, 4 - step) for b in beliefs],
        )
        assert decided.expected_loss.values == pytest.approx(np.array(truth), rel=2e-3)
        assert (decided.expected_loss_lower <= np.array(truth) + 1e-9).all()
        assert (decided.expected_loss_upper >= np.array(truth) - 1e-9).all()


def test_runs_cost_what_was_expected():
    hidden = process_of(*random_tables(1, 4), discount=0.8)
    for process, belief in ((wald(), EVEN), (wald(horizon=4), EVEN), (hidden, dict.fromkeys(range(4), 0.25))):
        runs = process.simulate(belief, runs=4000, interval=0.999, random_state=0)
        assert runs.risk_lower < process.decide(belief).expected_loss.min() < runs.risk_upper


def test_the_last_step_is_a_verdict():
    process = wald(horizon=2)
    assert process.decide(EVEN).expected_loss.min() == pytest.approx(1 + 100 * stats.norm.sf(0.5), rel=1e-3)
    assert process.decide(EVEN, step=1).decision.item() in SIDES
    assert process.simulate(EVEN, runs=50).steps == 2


def test_a_free_wait_is_allowed_if_it_cannot_stay_free():
    moves, loss = pd.DataFrame([[0.9, 0.1], [0, 1]], SIDES, SIDES), loss_of(SIDES, wait=(0, 1), alarm=(20, 0))
    process = bd.Process(loss, readings={"wait": EARS}, transitions={"wait": moves}, final=["alarm"])
    assert len(process.thresholds()) == 1


def test_a_classifier_gives_the_readings():
    rng = np.random.default_rng(1)
    state = rng.choice(SIDES, 20_000, p=[0.8, 0.2])
    X = pd.DataFrame(rng.normal(size=(len(state), 2)) + np.outer(state == "right", [0.6, 0.8]), columns=["a", "b"])
    process = wald(clf := bd.BayesClassifier("lda").fit(X, state))
    assert process.decide(EVEN).expected_loss.min() == pytest.approx(9.729, rel=0.03)
    alone = clf.decide(X[:1], class_prior="uniform").probability.values
    for reading in (X[:1], X.iloc[0], X.iloc[0].to_dict(), X.iloc[0].tolist()):
        assert process.update(EVEN, "read", reading).values == pytest.approx(alone)


def test_bounds_that_have_not_met_get_a_notice(monkeypatch):
    monkeypatch.setattr("bayes_decide.api.process.MOST_WORK", 1e8)
    with pytest.warns(bd.Notice, match="bounds have not met"):
        decided = process_of(*random_tables(0, 8), discount=0.95).decide(dict.fromkeys(range(8), 1 / 8))
    assert (decided.expected_loss_lower < decided.expected_loss).all()


def test_plots_name_the_actions():
    three = process_of(*random_tables(0, 3), horizon=2)
    assert [text.get_text() for text in tiger().plot().get_legend().texts] == ["listen", "left", "right"]
    assert {text.get_text() for text in three.plot().get_legend().texts} <= {"0", "1", "2"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tiger(readings={"listen": EARS * 0.9}), "readings of 'listen' sums to 0.9 in row 'left'"),
        (lambda: tiger(transitions={"left": pd.DataFrame([[1, 1], [0, 0]], SIDES, SIDES)}), "transpose"),
        (lambda: tiger(transitions={"left": pd.DataFrame([[1, 0.001], [0, 1]], SIDES, SIDES)}), "sums to 1.001"),
        (lambda: tiger(readings={"listen": EARS.rename({"left": "Left"})}), "no row for state 'left'"),
        (lambda: tiger(readings={"lisen": EARS}), "Did you mean 'listen'"),
        (lambda: tiger(discount=1), "never ends"),
        (lambda: wald(price=0), "need never end.*'read'"),
        (lambda: tiger().update(EVEN, "listen", "purr"), "purr"),
        (lambda: tiger().update(EVEN, "listen"), "gives a reading"),
        (lambda: tiger(readings="state").update({"left": 1, "right": 0}, "listen", "right"), "cannot happen"),
        (lambda: wald().update(EVEN, "read", [0.1, 0.2]), "each in turn"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_gaps_that_tell_are_part_of_a_reading():
    rng = np.random.default_rng(0)
    state = rng.choice(SIDES, 4000)
    x = np.where(rng.random(4000) < np.where(state == "left", 0.05, 0.7), np.nan, rng.normal(size=4000))
    process = wald(bd.BayesClassifier("naive_bayes", gaps="informative").fit(pd.DataFrame({"x": x}), state))
    alike = wald(pd.DataFrame([[0.05, 0.95], [0.7, 0.3]], SIDES)).decide(EVEN).expected_loss.min().item()
    assert process.decide(EVEN).expected_loss.min() == pytest.approx(alike, rel=0.1)
    assert process.simulate(EVEN, random_state=0).risk == pytest.approx(alike, rel=0.1)


def test_runs_count_a_rare_and_costly_mistake():
    loss = loss_of(SIDES, read=(1, 1), left=(0, 1e6), right=(100, 0))
    process, belief = bd.Process(loss, readings={"read": GAUGE}, final=SIDES), {"left": 1 - 1e-4, "right": 1e-4}
    expected = process.decide(belief).expected_loss.min().item()
    assert process.simulate(belief, runs=2000, random_state=0).risk == pytest.approx(expected, rel=0.05)
