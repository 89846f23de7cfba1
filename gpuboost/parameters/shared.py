"""The parameters that mean the same for every estimator."""

from numbers import Integral

import numpy as np

from gpuboost.backends.choice import is_device_name, is_gpu_list
from gpuboost.limits import MAX_BIN
from gpuboost.parameters.ranges import BOOLEANS, Form, Parameter, Range

SHARED_PARAMETERS = {
    "max_bin": Parameter(
        Range(Integral, 2, MAX_BIN),
        "The most [bins](data.md#bins) that a column is cut into. At 256 and 65,536, one is kept for missing values.",
    ),
    "categorical_features": Parameter(
        Form('names, positions, a mask, "from_dtype" or None'),
        "The columns whose numbers or dates are only [categories](data.md#categories), such as ids. Other text, and "
        'any category dtype, is categorical anyway, so `"from_dtype"` means the same as `None`.',
    ),
    "device": Parameter(
        Form(
            '"auto", "cpu", "cuda", a name such as "cuda:1", or a list of such names',
            lambda device: is_device_name(device) or is_gpu_list(device),
        ),
        'Where to compute. `"auto"` uses a [GPU](gpu.md) for a large table, and for data that is already on one. '
        "[Several GPUs](scale.md#several-gpus) divide a forest's trees, the folds, or the rows to predict or explain "
        "among them.",
    ),
    "n_jobs": Parameter(
        Range(Integral, excluded=(0,), also=(None,), limit="MAX_JOBS"),
        "The number of CPU threads. `None` and -1 use every core that this process may use, and -2 all but one.",
    ),
    "random_state": Parameter(
        Range(Integral, 0, 2**63 - 1, also=(None,), other_types=(np.random.RandomState,)),
        "The seed of every random choice. It is drawn from a `RandomState`, or with `None` from numpy's global one.",
    ),
    "verbose": Parameter(Range(Integral, 0, other_types=BOOLEANS), "Whether to show a progress bar."),
}
