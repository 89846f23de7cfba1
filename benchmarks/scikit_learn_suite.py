"""scikit-learn's own tests, with gpuboost's classes swapped in: ``python -m benchmarks.scikit_learn_suite``.

Further arguments go to pytest.
"""

import sys
from pathlib import Path

import pytest
import sklearn.ensemble
import sklearn.tree

import gpuboost

_FILES = {
    sklearn.tree: ("test_tree", "test_monotonic_tree"),
    sklearn.ensemble: ("test_forest", "test_bagging", "test_weight_boosting", "test_stacking"),
}
_FAMILIES = ("DecisionTree", "RandomForest", "AdaBoost", "Bagging", "Stacking")
# The tests also run for classes that gpuboost lacks, which would pass without it.
_LACKING = "not ExtraTree and not RandomTreesEmbedding"


def main() -> int:
    # All are loaded before any is swapped, as some subclass scikit-learn's.
    ours = {name: getattr(gpuboost, name) for name in gpuboost.__all__ if name.startswith(_FAMILIES)}
    paths = []
    for package, files in _FILES.items():
        vars(package).update({name: kind for name, kind in ours.items() if hasattr(package, name)})
        paths += [str(Path(package.__path__[0], "tests", f"{name}.py")) for name in files]
    return pytest.main([*paths, "-k", _LACKING, "-q", "--tb=no", "-p", "no:cacheprovider", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
