"""Lists from implicit's ALS, for the files that `ensue split --out parts` wrote. Needs implicit and pandas."""

import numpy as np
import pandas as pd
from implicit.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix

events = pd.concat(pd.read_csv(f"parts/{name}.csv", dtype=str, na_filter=False) for name in ("train", "validation"))
(rows, users), (columns, items) = events["user"].factorize(), events["item"].factorize()
counts = csr_matrix((np.ones(len(events)), (rows, columns)))
model = AlternatingLeastSquares(factors=32, random_state=0)
model.fit(counts, show_progress=False)
best, _ = model.recommend(np.arange(len(users)), counts, N=10)
asked = users.isin(pd.read_csv("parts/queries.csv", dtype=str, na_filter=False)["user"])
pd.DataFrame({"user": users[asked].repeat(10), "item": items[best[asked].ravel()]}).to_csv("als.csv", index=False)
