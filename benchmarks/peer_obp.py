"""The estimators of the `obp` package on prepared arrays. `benchmarks.estimators` runs this in obp's own environment.

python peer_obp.py ARRAYS.npz
"""

import json
import sys

import numpy as np
from obp.ope import DoublyRobust, InverseProbabilityWeighting, SelfNormalizedInverseProbabilityWeighting

if __name__ == "__main__":
    arrays = dict(np.load(sys.argv[1]))
    estimators = InverseProbabilityWeighting(), SelfNormalizedInverseProbabilityWeighting(), DoublyRobust()
    print(json.dumps([float(each.estimate_policy_value(**arrays)) for each in estimators]))
