"""ArviZ's own plots of a sampler's run, as pictures for a page."""

import base64
import io
from typing import Any

import xarray as xr

_MOST_VARIABLES, _MOST_ALONG_A_DIMENSION = 6, 4
_ROW_HEIGHT, _WIDTH = 1.6, 8.0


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
