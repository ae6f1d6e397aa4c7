"""Dense beside sparse STATIS-dual loadings, for 13 measurements on wines of three cultivars.

The data are those of Forina et al., from the UCI repository, and ship with scikit-learn.
"""

import pandas as pd
from sklearn.datasets import load_wine

import fastmultiway as fm

tables = load_wine(as_frame=True).frame.rename(columns={"target": "cultivar"}).groupby("cultivar")

dense = fm.statis_dual(tables, 3)
print(dense.summary())

path = fm.sparse_statis_dual_path(tables, 3)
print(f"\n{path.summary()}\n\n{path.best.summary()}\n")

both = pd.concat({"dense": dense.loadings(), "sparse": path.best.loadings()}, axis=1)
print(both.to_string(float_format=lambda loading: f"{loading:.3f}" if loading else "."))
