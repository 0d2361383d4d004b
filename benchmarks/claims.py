"""What a fitted classifier claims, each beside what then happens on fresh rows. Only public calls are used."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.metrics import log_loss, roc_auc_score, roc_curve
from worlds import Sample, World

import bayes_decide as bd

LEVEL = 0.9
_MISS = 3
_FALSE_ALARM_RATE = 0.1
_NOVELTY_LEVEL = 0.002
_ALARM_RATE = 0.05
_BATCH = 100


@dataclass(frozen=True)
class Presampled:
    """A model that its author samples, and only then makes into a classifier."""

    adopt: Callable[[Sample, bd.Loss, int], bd.BayesClassifier]


@dataclass
class Run:
    """One classifier, fitted on one training table of a world."""

    world: World
    clf: bd.BayesClassifier
    rng: np.random.Generator

    @classmethod
    def fit(cls, world: World, model: object, seed: int) -> "Run":
        """`model` is what `model=` takes, or a `Presampled`."""
        rng = np.random.default_rng(seed)
        world = world.realized(rng)
        rows, states = world.training(rng), range(len(world.shares))
        loss = bd.Loss.from_matrix(_costs(world), rows="state", states=states, actions=states)
        labels = pd.Series(rows.state, dtype="Int64").mask(rng.random(len(rows.state)) < world.unlabeled)
        if isinstance(model, Presampled):
            return cls(world, model.adopt(rows, loss, seed), rng)
        clf = bd.BayesClassifier(model, loss=loss, random_state=seed)
        if rows.weights is not None:
            clf.set_params(weighting="survey")
        declared = states if world.unlabeled == 1 else None
        return cls(world, clf.fit(rows.x, labels, rows.groups, sample_weight=rows.weights, states=declared), rng)

    @cached_property
    def fresh(self) -> Sample:
        return self.world.fresh(int(np.clip(20 * self.world.rows, 5000, 300_000)), self.rng)

    @cached_property
    def truth(self) -> np.ndarray:
        """Each fresh row's true expected loss, by action. Using it in place of the drawn state removes noise."""
        return self.world.probability(self.fresh.codes) @ _costs(self.world)

    @cached_property
    def probability(self) -> np.ndarray:
        return self.clf.predict_proba(self.fresh.x)

    def fresh_risk(self, probability: np.ndarray) -> float:
        action = (probability @ _costs(self.world)).argmin(axis=1)
        return self.truth[np.arange(len(action)), action].mean()

    @cached_property
    def trials(self) -> bd.Trials:
        """With no labels there is no leave-one-out, and a report rests on simulated rows."""
        return self.clf.predictive_trials(20_000) if self.world.unlabeled == 1 else self.clf.loo_trials()

    @cached_property
    def risk(self) -> object:
        return bd.risk(self.trials, self.clf.loss, interval=LEVEL)

    @cached_property
    def roc(self) -> bd.Roc:
        return bd.roc(self.trials, positive=1)

    @cached_property
    def short(self) -> bd.ShortRules:
        if np.isnan((short := self.clf.simplify(4)).excess_risk):
            raise ValueError("There are no labeled rows to judge the rules on.")
        return short

    @cached_property
    def fresh_excess(self) -> float:
        action = self.short.predict(self.fresh.x).astype(int)
        return self.truth[np.arange(len(action)), action].mean() - self.fresh_risk(self.probability)

    @cached_property
    def fresh_auc(self) -> float:
        return roc_auc_score(self.fresh.state == 1, self.probability[:, 1])


def _costs(world: World) -> np.ndarray:
    """By (state, action): an error costs 1, but missing state 1 costs more."""
    costs = 1 - np.eye(len(world.shares))
    costs[1] *= _MISS
    return costs


@dataclass(frozen=True)
class Claim:
    """`measure` gives a run's pair of figures: the claimed and the real one, or for an interval, coverage and width."""

    measure: Callable[[Run], tuple[float, float]]
    kind: str
    """One of "equals", "at most" (the real figure is no higher than claimed) and "covers"."""
    slack: float = 0.0
    """A difference too small to act on, as a share of the real figure."""


def _covers(lower: object, upper: object, truth: object) -> tuple[float, float]:
    lower, upper = np.asarray(lower), np.asarray(upper)
    return np.mean((lower - 1e-9 <= truth) & (truth <= upper + 1e-9)), np.mean(upper - lower)


def _risk(run: Run) -> tuple[float, float]:
    return float(run.risk.risk), run.fresh_risk(run.probability)


def _log_loss(run: Run) -> tuple[float, float]:
    claimed = bd.calibration(run.trials).log_loss
    return float(claimed), log_loss(run.fresh.state, run.probability)


def _auc(run: Run) -> tuple[float, float]:
    return run.roc.auc, run.fresh_auc


def _risk_interval(run: Run) -> tuple[float, float]:
    """In a survey the rows are weighted, and the interval must cover the risk in the population that they came from."""
    return _covers(run.risk.risk_lower, run.risk.risk_upper, run.fresh_risk(run.probability))


def _auc_interval(run: Run) -> tuple[float, float]:
    return _covers(*run.roc.auc_interval(LEVEL), run.fresh_auc)


def _band(run: Run) -> tuple[float, float]:
    band = run.roc.band(LEVEL, points=11).isel(false_alarm_rate=[1, 2, 3, 5])
    false_alarms, hits, _ = roc_curve(run.fresh.state == 1, run.probability[:, 1])
    return _covers(band.lower, band.upper, np.interp(band.false_alarm_rate, false_alarms, hits))


def _row_interval(run: Run) -> tuple[float, float]:
    decided = run.clf.decide(run.fresh.x[:60], interval=LEVEL).isel(action=1)
    return _covers(decided.expected_loss_lower, decided.expected_loss_upper, run.truth[:60, 1])


def _class_prior_interval(run: Run) -> tuple[float, float]:
    shares = run.rng.dirichlet(np.full(len(run.world.shares), 2.0))
    estimate = run.clf.estimate_class_prior(run.world.fresh(500, run.rng, shares).x)
    ends = estimate.interval(LEVEL)
    return _covers(ends.lower, ends.upper, shares)


def _neyman_pearson(run: Run) -> tuple[float, float]:
    """The allowed chance of too many false alarms, and whether the fresh rows show too many beyond doubt."""
    rule = bd.neyman_pearson(run.trials, false_alarm_rate=_FALSE_ALARM_RATE, confidence=LEVEL, positive=1)
    flagged = run.clf.decide(run.fresh.x[run.fresh.state == 0], rule=rule).decision.values == 1
    return 1 - LEVEL, float(stats.binom.sf(flagged.sum(), len(flagged), _FALSE_ALARM_RATE) < 0.2)


def _hits(run: Run) -> tuple[float, float]:
    rule = bd.neyman_pearson(run.trials, false_alarm_rate=0.3, positive=1)
    return rule.hit_rate, np.mean(run.clf.decide(run.fresh.x[run.fresh.state == 1], rule=rule).decision.values == 1)


def _novelty(run: Run) -> tuple[float, float]:
    decided = run.clf.decide(run.fresh.x[:5000], novel="refer", novelty_level=_NOVELTY_LEVEL)
    return _NOVELTY_LEVEL, np.mean(decided.decision.values == "refer")


def _information(run: Run) -> tuple[float, float]:
    """The promised and the real saving from measuring the first column, in rows that have it."""
    x = run.fresh.x
    blank = x.assign(x0=x.x0.mask(np.ones(len(x), dtype=bool)))
    measured = x.x0.notna()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Column 'x0' is empty")  # true, and of the audit's own making
        promised = run.clf.value_of_information(blank[measured][:30]).value.sel(feature="x0").mean()
        saved = run.fresh_risk(run.clf.predict_proba(blank)) - run.fresh_risk(run.probability)
    return float(promised), saved / measured.mean()


def _subgroup_interval(run: Run) -> tuple[float, float]:
    """The first column divides the rows: at its median, or by whether they have its commonest label."""
    own, fresh = run.trials.scores.data.x0, run.fresh.x.x0
    if own.dtype.kind in "iuf":
        is_low = [column <= own.median() for column in (own, fresh)]
    else:
        is_low = [column.astype(object) == own.mode()[0] for column in (own, fresh)]
    found = bd.risk(run.trials, run.clf.loss, by=is_low[0].to_numpy())
    action = (run.probability @ _costs(run.world)).argmin(axis=1)
    real = pd.Series(run.truth[np.arange(len(action)), action]).groupby(is_low[1].to_numpy()).mean()
    return _covers(found.risk_lower, found.risk_upper, real.reindex(found.by.values).to_numpy())


def _net_benefit_interval(run: Run) -> tuple[float, float]:
    thresholds = np.array([0.15, 0.3, 0.5])
    curve = bd.decision_curve(run.trials, positive=1, thresholds=thresholds)
    chance = run.world.probability(run.fresh.codes)[:, [1]]
    real = ((run.probability[:, [1]] >= thresholds) * (chance - (1 - chance) * thresholds / (1 - thresholds))).mean(0)
    return _covers(curve.net_benefit_lower, curve.net_benefit_upper, real)


def _paired_saving_interval(run: Run) -> tuple[float, float]:
    """Against the policy of the most probable state, which shares most of its decisions."""
    other = bd.Policy(run.clf.loss, rule=bd.most_probable_rule(run.clf.loss))
    found, theirs = bd.risk(run.trials, run.clf.loss, against=other), run.probability.argmax(axis=1)
    real = run.truth[np.arange(len(theirs)), theirs].mean() - run.fresh_risk(run.probability)
    return _covers(found.saving_lower, found.saving_upper, real)


def _batch_risk_interval(run: Run) -> tuple[float, float]:
    """State 1 may be named for half as many rows of each batch as have it."""
    policy = bd.Policy(run.clf.loss, capacity={1: max(round(_BATCH * run.world.shares[1] / 2), 1)}, batch=_BATCH)
    found, arrivals = (
        bd.risk(run.trials[run.rng.permutation(len(run.trials))], policy),
        run.rng.permutation(len(run.truth)),
    )
    action = bd.decide(run.probability[arrivals], policy, states=run.clf.classes_).decision.values.astype(int)
    return _covers(found.risk_lower, found.risk_upper, run.truth[arrivals, action].mean())


def _monitor_alarms(run: Run) -> tuple[float, float]:
    return _ALARM_RATE, float(run.clf.monitor(run.world.fresh(500, run.rng).x).alarm.any())


def _threshold_interval(run: Run) -> tuple[float, float]:
    """The cutoff in the first column, at a few fresh rows' values of the others, where there is just one."""
    fresh, found = run.fresh, []
    grid = np.linspace(*np.nanquantile(fresh.codes[:, 0], [0.01, 0.99]), 2000)
    for row in np.flatnonzero(~np.isnan(fresh.codes).any(axis=1))[:4]:
        codes = np.column_stack([grid, np.tile(fresh.codes[row, 1:], (len(grid), 1))])
        truth = grid[1:][np.diff((run.world.probability(codes) @ _costs(run.world)).argmin(axis=1)) != 0]
        cutoffs = run.clf.thresholds(given=fresh.x.iloc[row, 1:].to_dict(), interval=LEVEL)
        if len(truth) == 1 and cutoffs.threshold.size == cutoffs.threshold.count() == 1:
            found.append((cutoffs.threshold_lower.item(), cutoffs.threshold_upper.item(), truth[0]))
    if not found or not np.array_equal(fresh.x.iloc[:, 0], fresh.codes[:, 0], equal_nan=True):
        raise ValueError("There is no single cutoff.")
    return _covers(*np.clip(found, grid[0], grid[-1]).T)


CLAIMS = {
    "risk": Claim(_risk, "equals", 0.05),
    "log loss": Claim(_log_loss, "equals", 0.05),
    "AUC": Claim(_auc, "equals", 0.01),
    "risk interval": Claim(_risk_interval, "covers"),
    "AUC interval": Claim(_auc_interval, "covers"),
    "ROC band": Claim(_band, "covers"),
    "row interval": Claim(_row_interval, "covers"),
    "threshold interval": Claim(_threshold_interval, "covers"),
    "class prior": Claim(_class_prior_interval, "covers"),
    "false alarms": Claim(_neyman_pearson, "at most"),
    "hits": Claim(_hits, "equals", 0.03),
    "novelty": Claim(_novelty, "at most", 0.25),
    "information": Claim(_information, "equals", 0.1),
    "subgroup interval": Claim(_subgroup_interval, "covers"),
    "net benefit interval": Claim(_net_benefit_interval, "covers"),
    "paired saving interval": Claim(_paired_saving_interval, "covers"),
    "batch risk interval": Claim(_batch_risk_interval, "covers"),
    "monitor alarms": Claim(_monitor_alarms, "at most"),
    "short rules' excess": Claim(lambda run: (run.short.excess_risk, run.fresh_excess), "equals", 0.1),
    "excess interval": Claim(lambda run: _covers(*run.short.excess_risk_interval, run.fresh_excess), "covers"),
}
