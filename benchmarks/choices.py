"""Whether a figure flatters through the order of rows, a choice made on the same rows, or a long tail of costs."""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, logit

import bayes_decide as bd

FRESH = 50_000
REVIEW = bd.Loss.by_action({"pass": {1: 100, 0: 0}, "review": {1: 5, 0: 5}})
FRAUD = bd.Loss.by_action({"pass": {1: "amount", 0: 0}, "review": {1: 0.1, 0: 0.1}})
LENDING = bd.Loss.by_action({"lend": {1: "0.6 * amount", 0: "-0.15 * amount"}, "refuse": {1: 0, 0: 0}})
AMOUNTS = {
    "Pareto 1.5": stats.pareto(1.5),
    "lognormal 2": stats.lognorm(2),
    "Lomax 2": stats.lomax(2),
    "Weibull 0.4": stats.weibull_min(0.4),
    "log-logistic 1.3": stats.fisk(1.3),
    "exponential": stats.expon(),
    "uniform": stats.uniform(1, 3),
}


def sample(rows, share, gap, rng):
    """True probabilities and states, for unit normals that are `gap` apart."""
    y = (rng.random(rows) < share).astype(int)
    return expit(logit(share) + gap * (rng.normal(gap * y) - gap / 2)), y


def trials_of(p, y, share, **options):
    return bd.Trials.from_proba(p, y, states=[0, 1], positive=1, class_prior={0: 1 - share, 1: share}, **options)


def tied_rows(rng):
    """Five scores and 100 reviews, on 1,000 rows that are filed with the positives first."""
    p = rng.choice([0.01, 0.02, 0.05, 0.1, 0.2], (2, 1000))
    y = (rng.random(p.shape) < p).astype(int)
    filed = np.argsort(-y[0], kind="stable")
    promised = bd.risk(trials_of(p[0, filed], y[0, filed], 0.076), REVIEW, capacity={"review": 100}, draws=10)
    reviewed = bd.decide(p[1], REVIEW, capacity={"review": 100}).decision.values == "review"
    return {"promised": promised.risk.item(), "fresh": np.where(reviewed, 5, 100 * y[1]).mean()}


def tuned_rules(rng, share=0.036, fresh=FRESH):
    """500 rows with about 18 positives, where a miss costs 30."""
    loss = bd.Loss.binary(positive=1, negative=0, miss=30)
    own, new = (trials_of(*sample(rows, share, 1.5, rng), share) for rows in (500, fresh))
    empirical, minimax = bd.empirical_rule(own, loss), bd.minimax(own, loss)
    detector = bd.neyman_pearson(own, false_alarm_rate=0.01)
    figures = {
        "empirical_rule, risk": (empirical, empirical.risk, lambda result: result.risk),
        "minimax, worst state": (minimax, minimax.risk, lambda result: result.state_risk.max()),
        "neyman_pearson, false alarms": (detector, detector.false_alarm_rate, lambda result: result.rate[0, 1]),
    }
    found = {}
    for name, (rule, as_fitted, figure) in figures.items():
        promised, true = (figure(bd.risk(trials, loss, rule=rule, draws=10)).item() for trials in (own, new))
        found |= {(name, "as fitted"): as_fitted, (name, "promised"): promised, (name, "fresh"): true}
    return found


def true_costs(loss, share, gap, amounts):
    """The Bayes rule's risk and each constant action's, by quadrature. No sample has the mean of a long tail."""
    levels = np.append(1, np.geomspace(0.999, 1e-30, 30_000))
    amount, mass = amounts.isf(np.sqrt(levels[1:] * levels[:-1])), -np.diff(levels)
    first, second = (
        bd.decide(np.full(len(amount), state), loss, positive=1, data={"amount": amount}).expected_loss.values
        for state in (0.0, 1.0)
    )
    odds = np.maximum(first[:, 1] - first[:, 0], 0) / np.maximum(second[:, 0] - second[:, 1], 1e-300)
    cut = (np.log(odds) - logit(share)) / gap + gap / 2
    acts = stats.norm.sf(cut)[:, None], stats.norm.sf(cut - gap)[:, None]
    paid = [(costs * np.hstack([1 - act, act])).sum(axis=1) for costs, act in zip((first, second), acts, strict=True)]
    constant = mass @ ((1 - share) * first + share * second)
    return mass @ ((1 - share) * paid[0] + share * paid[1]), dict(zip(loss.actions, constant, strict=True))


def long_tail(setting, amounts, repeats, rng):
    """How often the true risk and saving lie on each side of their 90% intervals, and the median widths."""
    loss, rows, share, gap = {"lending": (LENDING, 5000, 0.15, 1.2), "11 frauds": (FRAUD, 1000, 0.011, 2.5)}[setting]
    (risk, constant), runs = true_costs(loss, share, gap, amounts), []
    for _ in range(repeats):
        trials = trials_of(*sample(rows, share, gap, rng), share, data={"amount": amounts.rvs(rows, random_state=rng)})
        result, run = bd.risk(trials, loss, draws=500), {}
        for name, true in {"risk": risk, "saving": constant[result.baseline_action.item()] - risk}.items():
            lower, upper = result[f"{name}_lower"].item(), result[f"{name}_upper"].item()
            run |= {f"{name} below": true < lower, f"{name} above": true > upper, f"{name} width": upper - lower}
        runs.append(run)
    return pd.DataFrame(runs).apply(lambda column: column.median() if "width" in column.name else column.mean())


def best_of_many(rng, models=30, fresh=FRESH):
    """Equally good models on 300 rows: each sees the truth through its own noise."""
    loss = bd.Loss.binary(positive=1, negative=0, miss=4)

    def noisy(p, y):
        return trials_of(expit(logit(p) + rng.normal(0, 0.6, len(p))), y, 0.3)

    rows = sample(300, 0.3, 1.2, rng)
    best = bd.compare({model: noisy(*rows) for model in range(models)}, criterion="loo_risk", loss=loss).iloc[0]
    true = bd.risk(noisy(*sample(fresh, 0.3, 1.2, rng)), loss, draws=10).risk.item()
    return {"loo_risk": best.loo_risk, "after the choice": best.get("loo_risk_after_choice"), "fresh": true}


def means(repeat, repeats, **options):
    rng = np.random.default_rng(0)
    return pd.DataFrame([pd.Series(repeat(rng, **options)) for _ in range(repeats)]).agg(["mean", "sem"]).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=300)
    repeats = parser.parse_args().repeats
    warnings.simplefilter("ignore", bd.Notice)
    for setting in ("lending", "11 frauds"):
        found = {name: long_tail(setting, law, repeats, np.random.default_rng(0)) for name, law in AMOUNTS.items()}
        print(f"\n{setting}\n{pd.DataFrame(found).T.round(3).to_string()}", flush=True)
    for repeat in (tied_rows, tuned_rules, best_of_many):
        print(f"\n{repeat.__name__}\n{means(repeat, repeats).round(4).to_string()}", flush=True)
