"""The libraries under test. Each is imported only by the process that measures it."""

from __future__ import annotations

import importlib.util
import pkgutil
from typing import NamedTuple

from benchmarks.libraries.adapter import Adapter


class Library(NamedTuple):
    package: str
    adapter: str
    devices: tuple[str, ...]
    only_predicts: bool = False  # it sits out the workloads that are for fitting, and its fits are not timed
    has_softmax: bool = True

    def is_installed(self) -> bool:
        return importlib.util.find_spec(self.package) is not None

    def load(self) -> type[Adapter]:
        return pkgutil.resolve_name(f"{__name__}.{self.adapter}")


OURS = "gpuboost"
LIBRARIES = {
    OURS: Library("gpuboost", "gpuboost:Gpuboost", ("cpu", "cuda")),
    "xgboost": Library("xgboost", "xgboost:XGBoost", ("cpu", "cuda")),
    # LightGBM's wheels are built without its CUDA learner.
    "lightgbm": Library("lightgbm", "lightgbm:LightGBM", ("cpu",)),
    "lightgbm-quantised": Library("lightgbm", "lightgbm:QuantisedLightGBM", ("cpu",)),
    "catboost": Library("catboost", "catboost:CatBoost", ("cpu", "cuda")),
    "scikit-learn": Library("sklearn", "scikit_learn:ScikitLearn", ("cpu",)),
    "ydf": Library("ydf", "ydf:Ydf", ("cpu",), only_predicts=True),
    "falcata": Library("falcata", "falcata:Falcata", ("cuda",)),
    "bonsai-gbt": Library("bonsai", "bonsai:Bonsai", ("cpu", "cuda")),
    "hessboost": Library("hessboost", "hessboost:Hessboost", ("cpu", "cuda")),
    "rgbm": Library("rgbm", "rgbm:Rgbm", ("cpu",), has_softmax=False),
    "boosters": Library("boosters", "boosters:Boosters", ("cpu",)),
    "nvforest": Library("nvforest", "nvforest:NvForest", ("cuda",), only_predicts=True),
}
