"""Limits are refused before the work starts, and work within them needs little memory."""

import re

import numpy as np
import pytest

import fastmultiway as fm

from .support import ROOT, close, linux_only, normal, python


@linux_only
@pytest.mark.needs_jit
def test_limits_are_refused_under_a_cap_on_memory():
    printed = python("-m", "tests.limits", cwd=ROOT, OMP_NUM_THREADS="1")
    endings = re.findall(
        r"^(?:cells|modes|squares|counts|magnitudes) \d+ .*", printed, re.MULTILINE
    )
    refusal = re.compile(r"ValueError: .*(limit|at most|to 16 modes|square safely)")
    assert len(endings) > 100
    assert [ending for ending in endings if not refusal.search(ending)] == []


def test_columns_in_order_are_compared_without_a_matrix():
    a, b = normal(3, 50_000), normal(3, 50_000, seed=1)
    cosines = (a * b).sum(0) / np.linalg.norm(a, axis=0) / np.linalg.norm(b, axis=0)
    close(fm.congruence(a, b, match=False), np.abs(cosines))
