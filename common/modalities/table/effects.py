"""An additive explanation of a table's model: each level's effect, and a few pairs of columns'.

Effects are logits, centred over the classes and over the federation's rows.
"""

import numpy as np

from common.modalities.table.levels import GROUPS, Levels
from common.record import Array, Record

MOST_PAIRS = 4
MONOTONE = 0.85  # of a curve's size, that a rising or falling one must account for


class Effects(Record):
    main: Array  # [classes, levels]
    pairs: list[tuple[int, int]]  # of columns
    joint: Array  # [classes, pairs, GROUPS, GROUPS]: beyond what the two do by themselves
    # [classes, columns]: curves that were not received. Their zeros in `main` are placeholders.
    is_missing: Array | None = None

    def get_known_mask(self, levels: Levels) -> Array:
        """Return [classes, columns]: whether `main` holds that curve."""
        if self.is_missing is None:
            return np.ones((len(self.main), len(levels.columns)), bool)
        return ~self.is_missing

    def pair_sizes(self, levels: Levels) -> Array:
        """[classes, pairs]: root mean squares."""
        shares = [np.outer(*map(levels.group_shares, pair)) for pair in self.pairs]
        squares = self.joint**2 * np.reshape(shares, (-1, GROUPS, GROUPS))
        return np.asarray(np.sqrt(squares.sum(axis=(2, 3))))

    def sizes(self, levels: Levels) -> Array:
        """[classes, columns]: the root mean square of all that a column has a part in."""
        squares = levels.summed(self.main**2 * levels.shares)
        for pair, size in zip(self.pairs, self.pair_sizes(levels).T, strict=True):
            squares[:, pair] += size[:, None] ** 2
        return np.asarray(np.sqrt(squares))

    def trends(self, levels: Levels) -> Array:
        """[classes, columns]: -1 where more of a number is on the whole against the class, or 1."""
        is_number = np.array([each.knots > 0 for each in levels.columns])
        falls = levels.summed(self.main * levels.trend * levels.shares) < 0
        return np.asarray(np.where(is_number & falls, -1, 1))

    def directions(self, levels: Levels) -> Array:
        """[classes, columns]: 1 or -1 where more of a number says one thing, and otherwise 0."""
        from scipy.optimize import isotonic_regression

        sizes = self.sizes(levels)
        directions = self.trends(levels)
        for (own, number), sign in np.ndenumerate(directions):
            column = levels.columns[number]
            curve = sign * self.main[own, levels.of_column(number)]
            along, shares = curve[: column.knots], column.shares[: column.knots] + 1e-9
            rising = isotonic_regression(along, weights=shares).x if column.knots else along
            # What missing values do takes nothing from a direction.
            of_others = np.square(curve[column.knots :]) @ column.shares[column.knots :]
            is_monotone = rising**2 @ shares + of_others >= (MONOTONE * sizes[own, number]) ** 2
            directions[own, number] *= column.knots > 1 and is_monotone and curve.any()
        return directions

    def scaled(self, factors: Array, levels: Levels) -> Effects:
        """By [classes, columns]. A pair takes the smaller of its columns'."""
        of_pairs = factors[:, np.array(self.pairs, int).reshape(-1, 2)].min(axis=2)
        joint = self.joint * of_pairs[..., None, None]
        main = self.main * factors[:, levels.column]
        return self.model_copy(update={"main": main, "joint": joint})

    def by_column(self, places: Array, levels: Levels) -> Array:
        """[classes, rows, columns], for `Levels.places`. A pair's columns get half each."""
        effects = self._main_at(places)
        for at, pair in enumerate(self.pairs):
            effects[:, :, pair] += self._joint_at(at, places[:, pair], levels)[..., None] / 2
        return effects

    def moves(self, places: Array, redrawn: Array, levels: Levels) -> Array:
        """[classes, rows, columns]: the change in the logits if one cell alone is redrawn."""
        moves = self._main_at(redrawn) - self._main_at(places)
        for at, pair in enumerate(self.pairs):
            for number, changed in zip(pair, np.eye(2, dtype=bool), strict=True):
                after = np.where(changed, redrawn[:, pair], places[:, pair])
                moves[..., number] += self._joint_at(at, after, levels)
                moves[..., number] -= self._joint_at(at, places[:, pair], levels)
        return np.asarray(moves)

    def _main_at(self, places: Array) -> Array:
        below, slopes = places.astype(int), np.diff(self.main, append=0)
        return np.asarray(self.main.take(below, 1) + slopes.take(below, 1) * (places - below))

    def _joint_at(self, pair: int, places: Array, levels: Levels) -> Array:
        down, across = levels.groups[np.rint(places).astype(int)].T
        return np.asarray(self.joint[:, pair, down, across])
