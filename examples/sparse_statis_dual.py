"""Which of 13 measurements on wines rise and fall together, in each of three cultivars?

The data are those of Forina et al., from the UCI repository, and ship with scikit-learn.
"""

import pandas as pd
from sklearn.datasets import load_wine

import fastmultiway as fm

tables = load_wine(as_frame=True).frame.rename(columns={"target": "cultivar"}).groupby("cultivar")

dense = fm.statis_dual(tables, 3)
print(dense.summary())
print(f"\nP-values of the RV coefficients\n{dense.rv_test(rng=0)}")

result = fm.statis_dual_stability(tables, 3, rng=0)
print(f"\n{result.fit.summary()}\n\n{result.summary()}\n")

both = pd.concat({"dense": dense.loadings(), "sparse": result.fit.loadings()}, axis=1)
print(both.to_string(float_format=lambda loading: f"{loading:.3f}" if loading else "."))
