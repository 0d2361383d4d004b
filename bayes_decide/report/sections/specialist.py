"""The part of the page for the specialist: the method, simpler models, the sampler's checks, and the columns."""

import base64
import contextlib
import io
from functools import cached_property
from typing import Any

import pandas as pd
import xarray as xr

from bayes_decide.core.loss import Loss, has_row_arrays
from bayes_decide.core.notices import notify, quietly
from bayes_decide.core.plotting import picture
from bayes_decide.decision.policy import Policy
from bayes_decide.fitted.arviz_trees import run_tree
from bayes_decide.fitted.comparison import compare_fitted
from bayes_decide.fitted.criteria import described
from bayes_decide.fitted.decisions import scoring_model
from bayes_decide.fitted.description import column_notes, diagnostics_table, stack_members
from bayes_decide.fitted.fitting import fit_rival
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.regression import FittedRegression
from bayes_decide.fitted.scores import has_costs_for, loo_trials
from bayes_decide.models.gaussian.family import AMPLE_BYTES, covariance_bytes
from bayes_decide.models.queries.shape import has_marginal
from bayes_decide.models.regression import SampledCurve
from bayes_decide.report.numbers import amount, percent
from bayes_decide.report.plots.curves import plot_comparison
from bayes_decide.report.sections import Section, TextTable

_CORRELATED = {"Gaussian, one covariance": "lda", "Gaussian, own covariances": "gaussian"}
_INDEPENDENT = {"Naive Bayes": "naive_bayes"}
_MOST_VARIABLES, _MOST_ALONG_A_DIMENSION = 6, 4
_ROW_HEIGHT, _WIDTH = 1.6, 8.0


class Method(Section):
    template = """
<h2 id="specialist">For the specialist</h2>
<p>The intervals cover {{ findings.risk.covers }}.
{% if findings.has_classes %}States are weighted by {{ findings.risk.states_weighted_by }}.
{% endif %}
{% if findings.trials.log %}Each cost is doubly robust: the model's, corrected by its error in the cases that got that
action. The propensities were {{ 'given' if findings.trials.log.is_randomized else 'estimated' }}.
{% endif %}
{% if findings.is_backtest %}They do not cover how the next period may differ from these.{% endif %}</p>
{% if findings.rule is not none %}<pre>{{ findings.rule }}</pre>{% endif %}
"""


class Rivals(Section):
    template = """
<h3>{{ 'The loss and the model' if findings.is_of_amount else 'The models compared' }}</h3>
{% if findings.is_of_amount %}<p>The loss is <code>{{ findings.loss }}</code>.</p>
{% else %}<p>This model is {{ name }}. Its class prior comes from: {{ findings.model.class_prior.source }}.</p>
{% endif %}
{% if rivals %}
<p>Beside it are simple models of the same training cases. The score (loo) measures how well each predicts cases that
it has not seen; higher is better. {{ section.reconciled }}</p>
{{ table(rivals) }}
<img src="{{ picture }}" alt="Each model's score relative to the best">
{% endif %}
{% if members is not none and members | length %}
<p class="aside">Its heaviest members:
{% for member, weight in members[:5].items() %}
{{ member }} ({{ weight | amount }}){{ "." if loop.last else ";" }}
{% endfor %}
</p>
{% endif %}
"""

    def context(self) -> dict[str, object] | None:
        if (model := self.findings.model) is None:
            return None
        table = self._compared(model) if len(model.rows.x) and not (model.partial or model.is_of_amount) else None
        return {
            "name": f"a {type(model.family).__name__}" if has_marginal(model.density) else model.method,
            "members": stack_members(model),
            "rivals": None if table is None else self._in_words(table),
            "picture": None if table is None else picture(lambda ax: plot_comparison(table, ax=ax), (5.2, 2.2)),
        }

    @cached_property
    def _has_costs(self) -> bool:
        """Whether the loss applies to the training rows."""
        model, loss = self.findings.model, self.findings.loss
        return model is not None and not has_row_arrays(loss) and has_costs_for(model, loss)

    @property
    def reconciled(self) -> str:
        findings = self.findings
        if not self._has_costs:
            return "The training cases have no costs, so errors are counted instead."
        if findings.is_plain_bayes and findings.trials.kind == "loo":
            return ""
        return "Unlike the headline, these results are by leave-one-out, under the rule of least expected cost."

    def _in_words(self, table: pd.DataFrame) -> TextTable:
        money = self.findings.money
        noun, shown = (money.heading, money.result) if self._has_costs else ("Errors", percent)
        rows = [
            (name, amount(row.loo), percent(row.probability_best), shown(row.loo_risk))
            for name, row in table.iterrows()
        ]
        best = table.iloc[0]
        if (after := (amount(best.loo_after_choice), "", shown(best.loo_risk_after_choice)))[::2] != rows[0][1::2]:
            rows.append(("The first, allowing for its being picked on these cases", *after))
        header = "Model", "Score", "Chance of being best", noun
        return TextTable(header, rows)

    def _compared(self, model: FittedModel) -> pd.DataFrame:
        loss, prior = self.findings.loss if self._has_costs else Loss.zero_one(model.states), self.findings.class_prior
        models = {
            "This model": loo_trials(
                scoring_model(model, Policy(loss, class_prior=prior if prior and prior.per_row else None))
            )
        }
        rivals = _INDEPENDENT if covariance_bytes(model.rows) > AMPLE_BYTES else _CORRELATED | _INDEPENDENT
        with quietly():
            for name, rival in rivals.items():
                with contextlib.suppress(ValueError):
                    models[name] = loo_trials(fit_rival(model, rival).roughly_left_out())
            return compare_fitted(models, "loo", loss, prior, ()).table


class Diagnostics(Section):
    template = """
<h3>Diagnostics</h3>
{% if checks %}
{% if is_approximate %}
<p>The model was fitted by {{ findings.model.method }}. Pareto k judges that correction, and should be at most 0.7.</p>
{% elif is_sampled %}
<p>The model was fitted by sampling, and ArviZ checked the samples.</p>
{% else %}
<p>The model was fitted by EM. Its intervals come from sampling, and ArviZ checked the samples.</p>
{% endif %}
{{ table(checks) }}
{% for verdict, states in verdicts.items() %}
<p>Verdict for {{ states | join(", ") }}: {{ verdict }}</p>
{% endfor %}
{% for name, plot in plots.items() %}
<p class="aside">{{ name }}:</p><img class="full" src="{{ plot }}" alt="{{ name }}">{% endfor %}
{% else %}
<p>Verdict: <strong>{{ verdict }}</strong>. No sampler was run, so there is no convergence to check.</p>
{% endif %}
"""

    def context(self) -> dict[str, object] | None:
        if (model := self.findings.model) is None:
            return None
        table = diagnostics_table(model)
        is_approximate = "approximation_k" in table
        if table.verdict.str.startswith("bad").any():  # so that it stands beside the answer, at the top of the page
            fault = "approximation is too far from the posterior" if is_approximate else "sampler did not converge"
            notify(f"The {fault}, so no figure here can be trusted yet. See Diagnostics, below.")
        is_sampled = model.sampled
        if isinstance(regression := described(model), FittedRegression):
            is_sampled = isinstance(regression.curve, SampledCurve)
            table = table.set_axis(model.states if model.is_of_amount else ["outcome"])
        return {
            "is_sampled": is_sampled,
            "is_approximate": is_approximate,
            "verdict": table.verdict.iloc[0],
            "verdicts": {verdict: list(states) for verdict, states in table.groupby("verdict").groups.items()},
            "checks": _in_words(table) if is_sampled or model.can_augment else None,
            "plots": sampler_pictures(run_tree(model)) if model.sampled and not is_approximate else {},
        }


def _in_words(table: pd.DataFrame) -> TextTable:
    if "approximation_k" in table:
        judged = [(state, f"{row.approximation_k:.2f}", amount(row.ess_bulk)) for state, row in table.iterrows()]
        return TextTable(("State", "Pareto k", "Effective draws"), judged)
    rows = [
        (state, f"{row.r_hat:.3f}", amount(row.ess_bulk), row.divergences, amount(round(row.pareto_k, 2)))
        for state, row in table.iterrows()
    ]
    return TextTable(("State", "R-hat", "ESS", "Divergences", "Pareto k"), rows)


def sampler_pictures(tree: xr.DataTree) -> dict[str, str]:
    """Data URLs, by what they show. They are PNG, as thousands of draws make a slow SVG."""
    import arviz as az
    import matplotlib as mpl

    posterior = tree["posterior"].dataset
    names = [name for name in posterior.data_vars if name != "class_prior"][:_MOST_VARIABLES]
    if not names:
        return {}
    first = {dim: slice(_MOST_ALONG_A_DIMENSION) for dim in posterior[names].dims if dim not in ("chain", "draw")}
    shown = xr.DataTree.from_dict({"posterior": posterior[names].isel(first)})
    with mpl.rc_context({"text.parse_math": False, "font.size": 9}):
        traces = az.plot_trace_dist(shown, visuals={"divergence": False}, **_sized(_ROW_HEIGHT * len(names)))
        pictures = {"The first parameters, with a line style for each chain and a color for each element": _png(traces)}
        if "sample_stats" in tree and "energy" in tree["sample_stats"]:
            # Where each state has a run of its own, the runs stand side by side as further chains.
            energy = tree["sample_stats"]["energy"].transpose(..., "draw")
            runs = xr.Dataset({"energy": (("chain", "draw"), energy.values.reshape(-1, energy.sizes["draw"]))})
            runs = runs.dropna("chain").pipe(lambda run: run - run.mean("draw"))
            stats = xr.DataTree.from_dict({"sample_stats": runs.assign_coords(chain=range(runs.sizes["chain"]))})
            pictures["The sampler's energy"] = _png(az.plot_energy(stats, **_sized(2 * _ROW_HEIGHT)))
    return pictures


def _sized(height: float) -> dict[str, Any]:
    return {"backend": "matplotlib", "figure_kwargs": {"figsize": (_WIDTH, height), "layout": "constrained"}}


def _png(plots: Any) -> str:
    import matplotlib.pyplot as plt

    figure, buffer = plots.viz["figure"].item(), io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    plt.close(figure)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


class ColumnNotes(Section):
    template = """
<h3>What was done with each column</h3>
{{ table(notes, "words") }}
"""

    def context(self) -> dict[str, object] | None:
        model = self.findings.model
        return None if model is None else {"notes": TextTable((), list(column_notes(model).items()))}
