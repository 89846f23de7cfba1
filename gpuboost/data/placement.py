"""Whether an array lives on the host or on a GPU."""

from typing import Any

from narwhals.dependencies import get_pyarrow

from gpuboost.backends.cuda import runtime

_DLPACK_CUDA = 2
_DLPACK_CUDA_MANAGED = 13


def is_on_gpu(array: Any) -> bool:
    """Unlike `device_of`, this never starts CUDA."""
    if _tells_its_device(array):
        return array.__dlpack_device__()[0] in (_DLPACK_CUDA, _DLPACK_CUDA_MANAGED)
    return hasattr(array, "__cuda_array_interface__")


def device_of(array: Any) -> int | None:
    """The index of the CUDA device that holds `array`, or None for host data."""
    if not is_on_gpu(array):
        return None
    if _tells_its_device(array):
        return int(array.__dlpack_device__()[1])
    address, _ = array.__cuda_array_interface__["data"]
    return runtime.device_at(address) if address else 0  # an empty array has no address


def with_shape(array: Any) -> Any:
    """`array`, or a stand-in with a `shape` if all that it has is the CUDA array interface."""
    is_bare = not hasattr(array, "shape") and hasattr(array, "__cuda_array_interface__")
    return _ShapedArray(array) if is_bare else array


class _ShapedArray:
    def __init__(self, array: Any) -> None:
        self._owner = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__
        self.shape = tuple(self.__cuda_array_interface__["shape"])


def _tells_its_device(array: Any) -> bool:
    return hasattr(array, "__dlpack_device__") and not _is_arrow_array(array)


def _is_arrow_array(array: Any) -> bool:
    """Arrow arrays have `__dlpack_device__`, but it raises for strings and for nulls."""
    pyarrow = get_pyarrow()
    return pyarrow is not None and isinstance(array, pyarrow.Array)
