"""Independent draws from a closed-form posterior."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import xarray as xr

from bayes_decide.core.types import Floats
from bayes_decide.families.abilities import DrawsOnDemand, HasDraws
from bayes_decide.families.contract import Density, leaves

EXACT_DRAWS = 2000
CHAINS = 4
"""Independent draws are dealt into chains, as ArviZ's diagnostics expect several."""
_MOST_DRAWN_CELLS = 20_000_000


class ClosedForm(Density, HasDraws, DrawsOnDemand):
    """A dataclass with a closed form, whose `draw_count` independent draws are made on first use."""

    draw_count: int

    @property
    def draws(self) -> int:
        return self.draw_count

    @property
    def cells_a_draw(self) -> int:
        """About how many numbers one draw holds. It may be left at zero if they are never many."""
        return 0

    def with_draws(self, count: int) -> Self:
        return replace(self, draw_count=count) if self.draws else self  # type: ignore[type-var]

    def holding(self, count: int, **drawn: object) -> Self:
        """A copy with draws that were made elsewhere, each in place of the cached property of its name."""
        twin = self.with_draws(count)
        vars(twin).update(drawn)
        return twin


def drawn_cells(density: Density) -> int:
    """About how many numbers the closed forms among the density's parts hold once they have been drawn."""
    return sum(leaf.draws * leaf.cells_a_draw for leaf in leaves(density) if isinstance(leaf, ClosedForm))


def affordable_draws(cells: int) -> int:
    """How many independent draws to make, if each holds this many numbers."""
    return CHAINS * int(np.clip(_MOST_DRAWN_CELLS // cells // CHAINS, 25, EXACT_DRAWS // CHAINS))


def as_chains(dims: tuple[str, ...], draws: Floats, chains: int = CHAINS) -> "xr.Variable[Any, Any]":
    """Draws along the first axis, as a variable by (chain, draw, *dims)."""
    chains = chains if len(draws) % chains == 0 else 1
    return xr.Variable(("chain", "draw", *dims), draws.reshape(chains, len(draws) // chains, *draws.shape[1:]))
