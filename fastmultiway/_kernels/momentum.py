"""Momentum with restarts, for any iteration that converges slowly along one direction.

Keep a ``streak``, from 0. After each update, set ``streak = next_streak(streak, helped)`` and go on
from ``new + momentum(streak) * (new - previous)``. Kernels and Python both call these.
"""

from .._compiler.decorators import inline

# Nesterov's weights (k − 1) / (k + 2), counted from k = 1.
_DAMPING = 3.0


@inline
def momentum(streak: int) -> float:
    """The weight of the last move: ``streak / (streak + 3)``, which is 0 after a restart."""
    return streak / (streak + _DAMPING)


@inline
def next_streak(streak: int, helped: bool) -> int:
    """Count the steps since momentum last did harm.

    A step ``helped`` if the objective fell, or if the update pulled the way that the iterates were
    moving: ``⟨new − extrapolated, new − previous⟩ > 0``.
    """
    return streak + 1 if helped else 0
