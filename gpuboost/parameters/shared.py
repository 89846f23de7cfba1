"""The parameters that mean the same for every estimator."""

from numbers import Integral

import numpy as np

from gpuboost.backends.choice import is_device_name, is_gpu_list
from gpuboost.limits import MAX_BIN
from gpuboost.parameters.ranges import BOOLEANS, Form, Parameter, Range

SHARED_PARAMETERS = {
    "max_bin": Parameter(
        Range(Integral, 2, MAX_BIN),
        "The most [bins](data.md#bins) for a column's values. 256 and 65,536 include the bin for missing values.",
    ),
    "categorical_features": Parameter(
        Form('names, positions, a mask, "from_dtype" or None'),
        "Columns that hold [categories](data.md#categories) although they are numbers. Columns of text or of a "
        'category dtype always do, so `"from_dtype"` is `None`.',
    ),
    "device": Parameter(
        Form(
            '"auto", "cpu", "cuda", a name such as "cuda:1", or a list of such names',
            lambda device: is_device_name(device) or is_gpu_list(device),
        ),
        'Where to work. `"auto"` takes a [GPU](gpu.md) for a large table, and for data that is already on one. '
        "[Several GPUs](scale.md#several-gpus) divide a forest's trees, folds, and the rows to predict or explain.",
    ),
    "n_jobs": Parameter(
        Range(Integral, excluded=(0,), also=(None,), limit="MAX_JOBS"),
        "CPU threads. `None` and -1 are all the cores that this process may use, and -2 all but one.",
    ),
    "random_state": Parameter(
        Range(Integral, 0, 2**63 - 1, also=(None,), other_types=(np.random.RandomState,)),
        "Seeds every random choice. A `RandomState` gives a seed, and `None` draws one from numpy.",
    ),
    "verbose": Parameter(Range(Integral, 0, other_types=BOOLEANS), "Whether to show a progress bar."),
}
