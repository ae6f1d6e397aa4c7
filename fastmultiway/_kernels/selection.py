"""The rule that decides a row's zeros, given what its loadings multiply.

A fit ends by putting its own rows through it, and new rows go through it too. See "Sparse
components" in docs/methods.md.
"""

import math
from typing import Annotated, Any

import numpy as np
from numba import from_dtype

from .._compiler.arrays import (
    ConstMatrix,
    ConstVector,
    Matrix,
    Vector,
    copy,
    fill,
    flat,
    new_vector,
)
from .._compiler.decorators import kernel, routine
from .coordinate_descent import HOLD_ZEROS, as_problems, firm_threshold, scale_of, store_solutions
from .descent_blocks import Descent, descend_rows
from .linalg import cutoff, dot, squares

# The values of 1/γ at which a concave fit converges in turn. Going straight to the last finds
# poorer optima.
CONCAVITIES = (1.0 / 30.0, 1.0 / 10.0, 1.0 / 3.0)
_TOLERANCE = 1e-12  # Of the size of the right-hand sides.
_MAX_PASSES = 2000

RULE = np.dtype(
    [
        ("whole_rows", np.int64),  # Whether the penalty is on each row's length.
        ("l2", np.float64),
        ("concavity", np.float64),  # 1/γ, or 0 for the elastic net.
        ("count", np.int64),  # Rows to keep, in place of a threshold; 0; or `HOLD_ZEROS`.
        ("keeps_rows", np.int64),  # Whether a row that would vanish keeps its best loading.
        ("nonnegative", np.int64),
        ("parallel_descent", np.int64),  # The address of `descend_in_parallel`, or 0 for serial.
    ]
)
Rule = Annotated[Any, from_dtype(RULE)]


@routine
def shrink_rows(
    scores: ConstMatrix, scales: ConstVector, rule: Rule, thresholds: Vector, out: Matrix
) -> None:
    """Threshold the length of each row of ``scores``, of shape (I, R)."""
    hold, lengths = rule.count == HOLD_ZEROS, new_vector(len(out))
    for i in range(len(out)):
        length = math.sqrt(dot(out[i], out[i]) if hold else dot(scores[i], scores[i]))
        lengths[i] = length / scale_of(scales, i)
    if rule.count > 0:
        fill(thresholds, cutoff(lengths, rule.count))
    for i in range(len(out)):
        left = firm_threshold(lengths[i], thresholds[0], 1.0 / (1.0 - rule.concavity))
        for r in range(out.shape[1]):
            out[i, r] = scores[i, r] * (left / lengths[i]) if left > 0.0 else 0.0


@kernel
def select_loadings(
    gram: ConstMatrix,
    rhs: ConstMatrix,
    scales: ConstVector,
    rule: Rule,
    thresholds: Vector,
    out: Matrix,
) -> None:
    """For each row b of ``rhs``, minimise ``aᵀ·gram·a − 2bᵀa + penalty(a)`` into ``out``.

    The Gram matrix has a unit diagonal, and is the identity for whole rows. A concave penalty has
    local minima, so it ignores the start in ``out``, and the result depends on the row alone.
    """
    if rule.whole_rows:
        shrink_rows(rhs, scales, rule, thresholds, out)
        return
    problems, found = as_problems(rhs, scales), as_problems(out, scales)
    tolerance = _TOLERANCE * math.sqrt(squares(problems))
    own, positive = copy(gram), rule.nonnegative != 0
    if rule.concavity > 0.0:
        fill(flat(found), 0.0)
        for concavity in CONCAVITIES[:-1]:
            job = Descent(
                own, problems, found, thresholds, rule.l2, concavity, 0, tolerance, _MAX_PASSES,
                positive,
            )  # fmt: skip
            descend_rows(job, rule.parallel_descent)
    job = Descent(
        own, problems, found, thresholds, rule.l2, rule.concavity, rule.count, tolerance,
        _MAX_PASSES, positive,
    )  # fmt: skip
    descend_rows(job, rule.parallel_descent)
    store_solutions(found, scales, out)
    for i in range(len(out)):
        if rule.keeps_rows and dot(out[i], out[i]) == 0.0:
            best, pull = 0, 0.0
            for r in range(out.shape[1]):
                if (rhs[i, r] if positive else abs(rhs[i, r])) > abs(pull):
                    best, pull = r, rhs[i, r]
            out[i, best] = pull / (1.0 + rule.l2)
