"""From a table of counts with irregular visits to the taxa that differ between two groups.

The study is simulated: 60 infants give about 8 stool samples each, on days of their own in the
first year. In the treated half, ten taxa bloom or fade for a few months. Fifteen others follow
each infant's own pace of maturing, whatever the group.
"""

import numpy as np
import pandas as pd
from matplotlib import pyplot

import fastmultiway as fm

TAXA = [f"taxon{k}" for k in range(1, 151)]


def simulate(rng):
    """A row for each sample: the infant, its group, the day, and a count for each taxon."""
    treatment, maturing = np.zeros((2, len(TAXA)))
    treatment[:10], maturing[10:25] = np.resize([1.5, -1.5], 10), np.resize([1.0, -1.0], 15)
    usual, samples = rng.normal(0.0, 0.7, len(TAXA)), []
    for infant in range(60):
        treated = infant % 2
        response, pace = treated + rng.normal(0.0, 0.3), rng.normal()
        for day in rng.choice(365, rng.integers(6, 11), replace=False):
            bloom = np.exp(-0.5 * ((day - 120) / 60) ** 2)
            logs = usual + response * bloom * treatment + pace * day / 365 * maturing
            shares = np.exp(logs + rng.normal(0.0, 0.5, len(TAXA)))
            counts = rng.multinomial(rng.integers(5_000, 20_000), shares / shares.sum())
            samples.append([f"infant{infant}", ("control", "treated")[treated], day, *counts])
    return pd.DataFrame(samples, columns=["infant", "group", "day", *TAXA])


table = simulate(np.random.default_rng(0))
group = table.groupby("infant").group.first()
counts = fm.from_long(table, ["infant", "day"], TAXA).rename(variable="taxon")
x = fm.clr(counts, "taxon")

result = fm.cp_stability(x, 2, center="infant", smooth="day", n_resamples=50, rng=0)
tests = fm.associate(result, group, rng=0)
print(tests.round(3).to_string(index=False))

best = tests[tests.component != "all"].nlargest(1, "r2").iloc[0]
frequency = result.table("taxon")["frequency"][best.component]
stable = frequency.index[frequency >= result.threshold]
print(
    f"\nComponent {best.component} differs between the groups: adjusted p = {best.adjusted_p:.3f}"
)
print("Its stable taxa:", ", ".join(stable))

figure, axes = pyplot.subplots(1, 3, figsize=(13, 4.4), layout="constrained")
fm.plot.scores(result, group, ax=axes[0])
fm.plot.loadings(result, mode="taxon", component=best.component, ax=axes[1])
fm.plot.loadings(result, mode="day", ax=axes[2])
figure.savefig("longitudinal_study.png", dpi=150)
