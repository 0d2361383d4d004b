"""The regret of exploring by Thompson sampling, beside acting at random for a fifth of the rows and greedily otherwise.

Both learn with the default model, over 20 batches of 250 rows, and both take the first batch at random.
"""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd
from feedback_claims import FeedbackWorld
from joblib import Parallel, delayed

import bayes_decide as bd

BATCHES, ROWS, AT_RANDOM = 20, 250, 0.2
WORLDS = {
    f"{outcome}, {actions} actions, {size} effects": replace(
        FeedbackWorld(outcome, "adaptive", actions=actions), effect=effect
    )
    for outcome in ("event", "amount")
    for actions in (2, 3)
    for size, effect in (("small", 0.6), ("large", 2.0))
}


def regret(world: FeedbackWorld, is_thompson: bool, seed: int) -> float:
    """As a share of a coin's."""
    rng, bandit, shares = np.random.default_rng(seed), bd.BayesBandit(loss=world.loss, random_state=seed), []
    for batch in range(BATCHES):
        (X, mean), rows = world.sample(ROWS, rng), np.arange(ROWS)
        if is_thompson or not batch:
            decided = bandit.decide(X, explore=True, random_state=rng)
            action, propensity = decided.decision.values, decided.propensity.values
        else:
            greedy = bandit.predict(X)
            action = np.where(rng.random(ROWS) < AT_RANDOM, rng.integers(world.actions, size=ROWS), greedy)
            propensity = AT_RANDOM / world.actions + (1 - AT_RANDOM) * (action == greedy)
        bandit.partial_fit(X, world.outcomes(mean[rows, action], rng), action=action, propensity=propensity)
        above = world.true_loss(mean) - world.true_loss(mean).min(axis=1, keepdims=True)
        shares.append(above[rows, action].mean() / above.mean())
    return float(np.mean(shares))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=4)
    runs = range(parser.parse_args().runs)
    keys = [(name, is_thompson, seed) for name in WORLDS for is_thompson in (True, False) for seed in runs]
    found = Parallel(2)(delayed(regret)(WORLDS[name], *rest) for name, *rest in keys)
    table = pd.Series(found, pd.MultiIndex.from_tuples(keys)).groupby(level=[0, 1], sort=False).mean().unstack()
    table = table.rename(columns={True: "Thompson", False: "a fifth at random"})
    print(table.assign(ratio=table["Thompson"] / table["a fifth at random"]).round(3).to_string())
