"""Paired bootstrap intervals for scores that are averaged over groups."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

RESAMPLES = 1000
FEW_QUERIES = 5  # redrawing from a smaller group shows little of its real spread


@dataclass(frozen=True)
class Estimate:
    """A measured value and its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Summary:
    """An estimate for each group of queries, and one for their unweighted mean."""

    macro: Estimate
    groups: dict[str, Estimate]


def resample(
    members: Mapping[str, Sequence[int]], score: Callable[[str, np.ndarray], float], *, seed: int
) -> np.ndarray:
    """`score(group, rows)` as [1 + RESAMPLES, groups]: the real rows first, then redrawn ones.

    The draws depend on `members` and `seed` alone. That is the pairing: two retrievers' tables
    can be subtracted line by line.
    """
    generator = np.random.default_rng(seed)
    table = np.empty((1 + RESAMPLES, len(members)))
    for column, (group, listed) in enumerate(members.items()):
        rows = np.asarray(listed)
        table[0, column] = score(group, rows)
        for line in range(1, len(table)):
            table[line, column] = score(group, generator.choice(rows, len(rows)))
    return table


def summarise(table: np.ndarray, groups: Sequence[str]) -> Summary:
    """Percentile intervals from one of `resample`'s tables, or from the difference of two."""
    each = {group: _estimate(column) for group, column in zip(groups, table.T, strict=True)}
    return Summary(_estimate(table.mean(axis=1)), each)


def _estimate(values: np.ndarray) -> Estimate:
    low, high = np.percentile(values[1:], [2.5, 97.5])
    return Estimate(float(values[0]), float(low), float(high))
