"""The tutorial "Simulación y estimación del modelo Tucker3 en R", on its own simulated tensor."""

import json
from pathlib import Path

import numpy as np

import fastmultiway as fm

np.set_printoptions(precision=4, suppress=True, linewidth=100)
tutorial = json.loads(Path(__file__).with_name("tutorial_data.json").read_text(encoding="utf-8"))
x = np.array(tutorial["x"])

print("1. The unfoldings and their singular values")
for mode, singular in enumerate(fm.mode_spectrum(x)):
    unfolding = fm.unfold(x, mode)
    print(f"\nMode {mode}, {unfolding.shape}, begins\n{unfolding[:2, :6]}")
    print("Singular values:", singular[:8])

print("\n2. Every feasible model up to (6, 5, 3)\n")
choice = fm.select_ranks(x, (6, 5, 3))
printed = {tuple(row["ranks"]): row["printed_sse"] for row in tutorial["table"]}
candidates = [tuple(ranks) for ranks in choice.candidates.tolist()]
grid = choice.table().assign(printed_sse=[printed.get(ranks, np.nan) for ranks in candidates])
print(grid.to_string(index=False))

print("\n3. The best model for each component sum\n")
print(choice.table(best=True).to_string(index=False))

print("\n4. The tutorial's choice")
ranks = fm.pick_ranks(list(printed), list(printed.values()), x.shape, "elbow")
fit = fm.tucker(x, ranks)
print(f"\nThe elbow of its printed table is {ranks}.\n\n{fit.summary()}")
for mode in range(x.ndim):
    print(f"\n{fit.loadings(mode).round(4)}")
print(f"\nThe core, unfolded:\n{fm.unfold(fit.core, 0)}")

print("\n5. Why the best fits lead elsewhere\n")
stuck = grid[grid.printed_sse > grid.sse + 1e-4]
print(f"{len(stuck)} printed rows are local minima, since the tutorial uses one start:")
print(stuck.drop(columns=["parameters", "explained"]).to_string(index=False))
print(
    f"\nIts (2, 2, 2) is stuck at {printed[2, 2, 2]:.3f}, beside {printed[2, 2, 1]:.3f} for "
    f"(2, 2, 1), and that flat step makes the elbow.\nThe best (2, 2, 2) reaches "
    f"{choice.sse[candidates.index((2, 2, 2))]:.3f}, and the elbow moves to "
    f"{choice.picks['elbow']}.\nThe second component is below the noise, so the default "
    f"criterion picks {choice.ranks}."
)
