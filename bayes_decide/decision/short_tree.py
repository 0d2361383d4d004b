"""The small decision tree of least total cost, on columns that are coded as small whole numbers.

A split that saves nothing by itself may open the way to one that does, so splits are not chosen by cost alone. A larger
tree is grown on the costs' variance, and pruned to the best one of the size. Each split is then chosen again with the
rest held fixed (Carreira-Perpiñán and Tavallali, 2018), and these steps repeat while they gain.
"""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector

_PRICE_STEPS, _GAIN_UNDER_PRICES = 8, 0.05
_FULL = 1 + 1e-9
_ROUNDS, _SPARE_LEAVES = 4, 8
_PAIRED_CUTS, _MOST_PAIRED, _MOST_PAIRED_ROWS = 12, 400, 4000


@dataclass(frozen=True, eq=False)
class Split:
    column: int
    holds: Mask
    """By code, whether a row goes to `yes`."""
    yes: "Node"
    no: "Node"


type Node = Split | int
"""A leaf is its action."""
type Path = tuple[bool, ...]
"""The answers on the way from the root."""


def actions_of(node: Node, codes: Codes) -> Codes:
    if not isinstance(node, Split):
        return np.full(len(codes), node)
    return np.where(node.holds[codes[:, node.column]], actions_of(node.yes, codes), actions_of(node.no, codes))


def leaf_count(node: Node) -> int:
    return leaf_count(node.yes) + leaf_count(node.no) if isinstance(node, Split) else 1


def _grafted(node: Node, path: Path, branch: Node) -> Node:
    if not path or not isinstance(node, Split):
        return branch
    if path[0]:
        return replace(node, yes=_grafted(node.yes, path[1:], branch))
    return replace(node, no=_grafted(node.no, path[1:], branch))


class _Cut(NamedTuple):
    gain: float
    column: int
    holds: Mask


@dataclass(frozen=True, eq=False)
class TreeSearch:
    codes: Codes
    """By (obs, column). 0 is a gap, and a number's other codes rise with its value."""
    size: int
    """The number of codes."""
    is_category: Mask
    costs: Table
    """By (obs, action), times each row's weight."""
    weight: Vector
    least_rows: int
    least_gain: float
    """What each leaf must save."""

    def best(self, leaves: int) -> Node:
        rows, constant = np.arange(len(self.codes)), self._leaf(slice(None))
        found: list[tuple[float, Node]] = [(self._penalized(constant), constant)]
        for tree in self._starts() if leaves > 1 and self.codes.size else ():
            before = np.inf
            for _ in range(_ROUNDS):
                options = self._pruned(self._grown(tree, rows, leaves + _SPARE_LEAVES), rows, leaves)
                tree = min(options.items(), key=lambda option: option[1][0] + self.least_gain * option[0])[1][1]
                tree = self._polished(tree, rows)
                found.append((self._penalized(tree), tree))
                if found[-1][0] >= before - self.least_gain / 10:
                    break
                before = found[-1][0]
        return min(found, key=lambda one: one[0])[1]

    def within(self, tree: Node, uses: Floats) -> Iterator[tuple[float, Node]]:
        """The tree, and the best move of each cut on a number, with their costs; but only those that keep the limits.

        `uses` are by (limit, obs, action), as shares of the limit.
        """
        table, rows = np.concatenate([self.costs[None], uses]), np.arange(len(self.codes))
        now = table[:, rows, (taken := actions_of(tree, self.codes))]
        if ((totals := now.sum(axis=1))[1:] <= _FULL).all():
            yield totals[0], tree
        for path, node, own in self._splits(tree, rows, ()):
            if self.is_category[node.column] or node.holds[1] == node.holds[-1]:
                continue
            own = own[self.codes[own, node.column] > 0]
            code, sides = self.codes[own, node.column], (node.yes, node.no)[:: 1 if node.holds[1] else -1]
            low, high = (table[:, own, actions_of(side, self.codes[own])] for side in sides)
            moved = np.array([np.bincount(code, change, self.size).cumsum() for change in low - high])
            moved += (totals + (high - table[:, own, taken[own]]).sum(axis=1))[:, None]
            below = np.bincount(code, minlength=self.size).cumsum()
            is_usable = (moved[1:] <= _FULL).all(axis=0) & (np.minimum(below, len(own) - below) >= self.least_rows)
            if is_usable[end := np.where(is_usable, moved[0], np.inf).argmin()]:
                holds = np.append(node.holds[0], (np.arange(1, self.size) <= end) == node.holds[1])
                yield moved[0, end], _grafted(tree, path, replace(node, holds=holds))

    def _splits(self, node: Node, rows: Codes, path: Path) -> Iterator[tuple[Path, Split, Codes]]:
        if isinstance(node, Split):
            yield path, node, rows
            for side, child, own in zip((True, False), (node.yes, node.no), self._sides(node, rows), strict=True):
                yield from self._splits(child, own, (*path, side))

    def _paid(self, node: Node, rows: Codes) -> Vector:
        return np.asarray(self.costs[rows, actions_of(node, self.codes[rows])])

    def _penalized(self, tree: Node) -> float:
        return float(self._paid(tree, np.arange(len(self.codes))).sum()) + self.least_gain * leaf_count(tree)

    def _leaf(self, rows: Codes | slice) -> int:
        return int(self.costs[rows].sum(axis=0).argmin())

    def _sides(self, split: Split | _Cut, rows: Codes) -> tuple[Codes, Codes]:
        holds = split.holds[self.codes[rows, split.column]]
        return rows[holds], rows[~holds]

    def _stump(self, cut: _Cut, rows: Codes) -> Split:
        return Split(cut.column, cut.holds, *map(self._leaf, self._sides(cut, rows)))

    @cached_property
    def _indicators(self) -> sparse.csr_array:
        rows, width = self.codes.shape
        places = (self.codes + self.size * np.arange(width)).ravel()
        return sparse.csr_array((np.ones(len(places)), places, width * np.arange(rows + 1)), (rows, width * self.size))

    def _cut(self, rows: Codes, costs: Table, worth: Callable[[Floats], Floats]) -> _Cut:
        """The split that most raises the `worth` of its sides' sums, which are of `costs`, weights and rows in turn."""
        values = np.column_stack([costs, self.weight[rows], np.ones(len(rows))])
        sums = (self._indicators[rows].T @ values).T.reshape(values.shape[1], -1, self.size)
        whole, order = values.sum(axis=0)[:, None, None, None], self._ordered(sums)
        below = np.take_along_axis(sums, order[None], axis=2).cumsum(axis=2)
        # A number's gaps come first in its order, and may instead go last.
        below = np.stack([below, below - sums[..., :1] * ~self.is_category[:, None]], axis=1)
        gain = worth(below) + worth(whole - below) - worth(whole)
        gain[(below[-1] < self.least_rows) | (below[-1] > len(rows) - self.least_rows)] = -np.inf
        gaps_last, column, _ = np.unravel_index(gain.argmax(), gain.shape)
        ties = np.flatnonzero((line := gain[gaps_last, column]) == line.max())
        holds, counts = np.argsort(order[column]) <= ties[len(ties) // 2], sums[-1, column]
        holds[0] = holds[0] and not gaps_last if counts[0] else counts[holds].sum() > len(rows) / 2
        if self.is_category[column]:
            holds[counts == 0] = holds[0]
        return _Cut(float(line.max()), int(column), holds)

    def _ordered(self, sums: Floats) -> Codes:
        """By (column, place), the codes in the order to cut them in. Categories go by their main contrast of costs."""
        order, own = np.tile(np.arange(self.size), (len(self.is_category), 1)), sums[:, self.is_category]
        own = own[..., : 1 + np.flatnonzero(own[-1].any(axis=0)).max(initial=0)]
        means = own[:-2] / np.maximum(own[-2], 1e-300)
        means = means - means.mean(axis=0)
        centered = (means - (means * own[-2]).sum(axis=2, keepdims=True) / own[-2].sum(axis=1)[:, None]).swapaxes(0, 1)
        axis = np.linalg.eigh((centered * own[-2, :, None]) @ centered.mT)[1][..., -1]
        order[self.is_category, : own.shape[2]] = np.argsort(np.vecmat(axis, centered), axis=1, kind="stable")
        return order

    def _grown(self, tree: Node, rows: Codes, leaves: int) -> Node:
        """With more leaves, each time where the costs differ most between the two sides."""
        contrasts, cuts = self.costs - self.costs.mean(axis=1, keepdims=True), dict[Path, _Cut]()
        offers: list[tuple[float, Path, Codes]] = []

        def offer(node: Node, own: Codes, path: Path) -> None:
            if isinstance(node, Split):
                for side, child, part in zip((True, False), (node.yes, node.no), self._sides(node, own), strict=True):
                    offer(child, part, (*path, side))
            elif (room := self.costs[own, node].sum() - self.costs[own].min(axis=1).sum()) > self.least_gain:
                cuts[path] = cut = self._cut(own, contrasts[own], _spread)
                if cut.gain > 0:
                    heapq.heappush(offers, (-cut.gain * room, path, own))

        offer(tree, rows, ())
        while offers and leaf_count(tree) < leaves:
            _, path, own = heapq.heappop(offers)
            tree = _grafted(tree, path, stump := self._stump(cuts[path], own))
            offer(stump, own, path)
        return tree

    def _pruned(self, node: Node, rows: Codes, most: int) -> dict[int, tuple[float, Node]]:
        """For each number of leaves, the best pruning and its cost. A last split is chosen by cost."""
        best: dict[int, tuple[float, Node]] = {1: (float(self.costs[rows].sum(axis=0).min()), self._leaf(rows))}
        if most < 2 or not isinstance(node, Split):
            return best
        if (cut := self._cut(rows, self.costs[rows], _saved)).gain > 0:
            best[2] = best[1][0] - cut.gain, self._stump(cut, rows)
        sides = zip((node.yes, node.no), self._sides(node, rows), strict=True)
        of_yes, of_no = (self._pruned(child, own, most - 1) for child, own in sides)
        for first, (cost, yes) in of_yes.items():
            for second, (other, no) in of_no.items():
                if first + second <= most and cost + other < best.get(first + second, best[1])[0]:
                    best[first + second] = cost + other, replace(node, yes=yes, no=no)
        return best

    def _polished(self, node: Node, rows: Codes) -> Node:
        """From the root down, each split chosen again for the two subtrees that it leads to."""
        if not isinstance(node, Split) or not len(rows):
            return self._leaf(rows)
        paid = np.column_stack([self._paid(node.yes, rows), self._paid(node.no, rows)])
        cut = self._cut(rows, paid, _saved)
        if cut.gain > 0 and paid.sum(axis=0).min() - cut.gain < self._paid(node, rows).sum():
            is_swapped = np.diff(paid[cut.holds[self.codes[rows, cut.column]]].sum(axis=0)) < 0
            node = replace(node, column=cut.column, holds=cut.holds ^ is_swapped)
        yes, no = self._sides(node, rows)
        if min(len(yes), len(no)) < self.least_rows:
            return self._polished(node.yes if len(yes) > len(no) else node.no, rows)
        first, second = self._polished(node.yes, yes), self._polished(node.no, no)
        return first if first == second else replace(node, yes=first, no=second)

    def _starts(self) -> Iterator[Node]:
        """A single leaf; and the best tree of depth two among coarse cuts, which finds columns that act together."""
        yield self._leaf(slice(None))
        rows = np.arange(len(self.codes))[:: 1 + len(self.codes) // _MOST_PAIRED_ROWS]
        each, code, cuts = min(max(_MOST_PAIRED // len(self.is_category), 1), _PAIRED_CUTS), np.arange(self.size), []
        for column, own in enumerate(self.codes[rows].T):
            ends = np.unique(np.quantile(own, np.arange(1, each + 1) / (each + 1), method="lower"))
            cuts += [_Cut(0, column, code == end if self.is_category[column] else code <= end) for end in ends]
        sides = np.column_stack([cut.holds[self.codes[rows, cut.column]] for cut in cuts]).astype(np.float32)
        costs = (self.costs[rows] / (np.abs(self.costs).max() or 1)).astype(np.float32)
        both, alone = np.array([(sides.T * own) @ sides for own in costs.T]), costs.T @ sides
        within = both.min(axis=0) + (alone[:, :, None] - both).min(axis=0)
        rest = alone[:, None] - both
        beyond = rest.min(axis=0) + ((costs.sum(axis=0)[:, None] - alone)[:, :, None] - rest).min(axis=0)
        root = int((within.min(axis=1) + beyond.min(axis=1)).argmin())
        yes, no = self._sides(cuts[root], rows)
        below = self._stump(cuts[within[root].argmin()], yes), self._stump(cuts[beyond[root].argmin()], no)
        yield self._polished(Split(cuts[root].column, cuts[root].holds, *below), np.arange(len(self.codes)))


def best_within_limits(search: TreeSearch, leaves: int, uses: Floats) -> Node:
    """The best tree that keeps the limits, among those found with a price on each. `uses` are as for `within`."""

    def priced(prices: Vector, least_gain: float) -> tuple[Node, Mask]:
        tree = replace(search, costs=search.costs + np.tensordot(prices, uses, 1), least_gain=least_gain).best(leaves)
        return tree, uses[:, np.arange(len(search.codes)), actions_of(tree, search.codes)].sum(axis=1) > _FULL

    tree, is_over = priced(low := np.zeros(len(uses)), search.least_gain)
    if not is_over.any():
        return tree
    found: list[Node] = [tree, *range(search.costs.shape[1])]
    high, prices = np.where(is_over, np.inf, 0), is_over * search.costs.max(axis=1).sum() / 20
    for _ in range(_PRICE_STEPS):
        # The price takes most of what a rule saves, and what is left must still be enough to keep it.
        tree, is_over = priced(prices, _GAIN_UNDER_PRICES * search.least_gain)
        found.append(tree)
        low, high = np.where(is_over, prices, low), np.where(is_over, np.where(high > prices, high, np.inf), prices)
        prices = np.where(np.isinf(high), np.maximum(4 * low, prices.max() * (low == 0)), (low + high) / 2)
    if not (kept := [one for tree in found for one in search.within(tree, uses)]):
        raise ValueError("No short rules were found that keep the limits. Allow more leaves, or lift a limit.")
    return min(kept, key=lambda one: one[0] + _GAIN_UNDER_PRICES * search.least_gain * leaf_count(one[1]))[1]


def _spread(sums: Floats) -> Floats:
    return np.asarray((sums[:-2] ** 2).sum(axis=0) / np.maximum(sums[-2], 1e-9))


def _saved(sums: Floats) -> Floats:
    return np.asarray(-sums[:-2].min(axis=0))
