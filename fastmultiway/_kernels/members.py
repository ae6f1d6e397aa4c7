"""The rows that make the scores for the test of rows, before and after their Tucker fit.

Their cells are (samples, rest..., members). See "Which rows are more than noise" in the methods.
"""

from typing import NamedTuple

from .._compiler.arrays import (
    ConstIntegers,
    ConstVector,
    Matrix,
    Vector,
    assign,
    flat,
    matrix_at,
    new_matrix,
    transpose,
)
from .._compiler.decorators import kernel
from .linalg import add_scaled, dot, weigh_rows
from .matmul import cross, matmul
from .products import Tensor
from .projection import Workspace, core_shape, factor_of, project, rows_of
from .subspaces import finish


class Weighting(NamedTuple):
    """What multiplies the members' cells."""

    gains: ConstVector  # Of the members.
    mode: int  # The position of another mode,
    roots: ConstVector  # and the roots of its rows' weights. Empty if it has none.
    centred: ConstVector  # The unit vector over the samples that centring removes, or zeros.


@kernel
def weigh_members(cells: Vector, view: tuple[int, int, int], weighting: Weighting) -> float:
    """Weigh cells in place, given their ``view`` from that mode. Return their sum of squares.

    Weights on the samples move the means, so those cells are centred again.
    """
    gains, roots, centred = weighting.gains, weighting.roots, weighting.centred
    before, size, after = view
    for row in range(before * size):
        root = roots[row % size] if roots.size else 1.0
        for start in range(row * after, (row + 1) * after, gains.size):
            line = cells[start:]
            for j in range(gains.size):
                line[j] *= root * gains[j]
    if roots.size and weighting.mode == 0:
        lines = matrix_at(cells, 0, size, after)
        means = flat(cross(matrix_at(centred, 0, size, 1), lines))
        for i in range(size):
            add_scaled(lines[i], -centred[i], means)
    return dot(cells, cells)


@kernel
def member_terms(
    x: Tensor, work: Workspace, members: ConstIntegers, weighting: Weighting
) -> tuple[Matrix, Matrix, Matrix]:
    """Finish the members' fit, and return the ``total``, ``terms`` and ``core`` of `calibrate`.

    The fit's last mode holds the members alone, or all the rows. A weighted mode between the first
    and the last is left with its factor times the roots, as a basis for cells without weights.
    """
    modes, last = work.modes, work.modes.size - 1
    core, shape, rank = finish(x, work)[0], core_shape(modes), modes[0].rank
    total = matmul(project(x, work, 0), transpose(rows_of(core, shape, 0)))
    lines, loadings = rows_of(core, shape, last), factor_of(work.factors, modes, last)
    products, width = matmul(loadings, lines), lines.shape[1] // rank
    terms = new_matrix(members.size * width, rank)
    for k in range(members.size):
        own = products[k if len(products) == members.size else members[k]]
        for q in range(width):
            for r in range(rank):
                terms[k * width + q, r] = weighting.gains[k] * own[r * width + q]
    if weighting.mode > 0:
        basis = factor_of(work.factors, modes, weighting.mode)
        assign(flat(basis), flat(weigh_rows(basis, weighting.roots)))
    return total, terms, lines
