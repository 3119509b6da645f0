"""Sums of products for kernels, four terms at a time.

A loop that adds one product to each element of a row spends its time loading and storing that row. With four, whose
factors stay in the processor's registers, it is about twice as fast.
"""

import numpy as np

from stillheart.models.core.arrays import Floats
from stillheart.models.core.compute import kernel

Four = tuple[np.float32, np.float32, np.float32, np.float32]


@kernel
def four_of(values: Floats, first: int) -> Four:
    """`values[first : first + 4]`, with zero for any beyond their end."""
    count, zero = len(values) - first, np.float32(0)
    return (
        values[first],
        values[first + 1] if count > 1 else zero,
        values[first + 2] if count > 2 else zero,
        values[first + 3] if count > 3 else zero,
    )


@kernel
def four_rows(rows: Floats, first: int) -> tuple[Floats, Floats, Floats, Floats]:
    """`rows[first : first + 4]`, with the last one again for any beyond their end."""
    last = len(rows) - 1
    return rows[first], rows[min(first + 1, last)], rows[min(first + 2, last)], rows[min(first + 3, last)]


@kernel
def plus_dot(total: np.float32, first: Four, second: Four) -> np.float32:
    """The `total` plus the four products, added in their order."""
    return total + first[0] * second[0] + first[1] * second[1] + first[2] * second[2] + first[3] * second[3]


@kernel
def add_weighted_rows(weights: Floats, rows: Floats, line: Floats) -> None:
    """Add weights @ rows to a `line` (column,). There is one of the `weights` for each of the `rows` (row, column)."""
    for k in range(0, len(weights), 4):
        factors, (a, b, c, d) = four_of(weights, k), four_rows(rows, k)
        for j in range(len(line)):
            line[j] = plus_dot(line[j], factors, (a[j], b[j], c[j], d[j]))
