"""Use an installed gpuboost with nowhere to write, and compile nothing. The arguments name the PTX files."""

import importlib.util
import io
import os
import pickle
import sys
from pathlib import Path

import numpy as np

import gpuboost

package = Path(gpuboost.__file__).resolve().parent
assert package.is_relative_to(Path(sys.prefix).resolve()), f"imported from {package}"
missing = [name for name in sys.argv[1:] if not (package / "backends/cuda/ptx" / name).is_file()]
assert not missing, f"not installed: {missing}"
writable = [folder for folder in (package, Path.home(), Path.cwd()) if os.access(folder, os.W_OK)]
assert not writable, f"can write to {writable}"

sys.stderr = io.StringIO()
try:
    X = np.random.default_rng(0).normal(size=(500, 3))
    y = X[:, 0] > 0
    for model in (gpuboost.GradientBoostingClassifier(), gpuboost.RandomForestClassifier()):
        assert pickle.loads(pickle.dumps(model.fit(X, y))).score(X, y) > 0.95
        assert np.abs(model.shap_values(X)).reshape(500, 3, -1).sum(axis=(0, 2)).argmax() == 0
    assert gpuboost.load("saved.gpuboost").predict([[1.0], [2.0]]).tolist() == [10, 20]
finally:
    said, sys.stderr = sys.stderr.getvalue(), sys.__stderr__
assert not said, said
assert not any(map(importlib.util.find_spec, ("numba", "llvmlite", "ziglang"))), "the compiler was installed too"
