"""A sparse Tucker model of COVID-19 serology, and how stable its loadings are.

The data ship with TensorLy: 438 samples x 6 antigens x 11 receptors, from Zohar et al. (2020),
as prepared by Tan et al. (2021).
"""

import numpy as np
from tensorly.datasets import load_covid19_serology

import fastmultiway as fm

data = load_covid19_serology()
x = np.asarray(data.tensor)

choice = fm.select_ranks(x, center=0)
print(f"Ranks {choice.ranks}. {choice.reason}\n")
result = fm.tucker_stability(x, choice.ranks, center=0, rng=0)
print(result.fit.summary())

for mode, title in ((1, "Antigen"), (2, "Receptor")):
    loadings, frequency = result.fit.factors[mode], result.loading_frequency(mode)
    for component in range(loadings.shape[1]):
        print(f"\n{f'{title} component {component + 1}':<22}  loading  selected")
        for row in np.argsort(-np.abs(loadings[:, component])):
            loading, selected = loadings[row, component], frequency[row, component]
            if loading != 0.0:
                mark = "  *" if selected < result.threshold else ""
                print(f"  {data.ticks[mode][row]:<20}  {loading:7.3f}  {selected:8.2f}{mark}")

print(f"\n* selected in fewer than {result.threshold:.0%} of {result.n_resamples} resamples")
