"""Compiling numba.cuda Python to PTX, on a machine that has no GPU and no driver."""

import inspect
import re
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar
from unittest import mock

from numba import cuda, types
from numba.cuda import dispatcher
from numba.cuda.cudadrv import nvvm
from numba.cuda.extending import overload

from gpuboost.backends.cuda.arguments import THREADS
from gpuboost.backends.cuda.runtime.launcher import pointer_type_name
from gpuboost.compiler.intrinsics import bind_intrinsics
from gpuboost.compiler.signatures import type_of
from gpuboost.formulas.runtime.compiling import FORMULAS

Function = TypeVar("Function", bound=Callable[..., Any])

OLDEST_GPU = (7, 5)

# Each of these may round differently from the CPU. ptxas fuses a float `mul` and `add` unless they say `.rn`.
_INEXACT = re.compile(r"\b(?:fma\.\S+|mad\.\S*f(?:32|64)|\S+\.(?:approx|ftz|full)\S*|(?:add|sub|mul)\.f(?:32|64))\s")


class Kernel(NamedTuple):
    function: Callable[..., None]
    max_threads: int
    max_registers: int | None = None

    @property
    def annotations(self) -> dict[str, Any]:
        return {name: parameter.annotation for name, parameter in inspect.signature(self.function).parameters.items()}


KERNELS: dict[str, Kernel] = {}


def kernel(max_threads: int = THREADS, max_registers: int | None = None) -> Callable[[Function], Function]:
    """Mark a kernel. Its annotations are its signature, and ptxas keeps it launchable with `max_threads`.

    `max_registers` is for each thread, and so decides how many blocks a multiprocessor holds.
    """

    def register(function: Function) -> Function:
        KERNELS[function.__name__] = Kernel(function, max_threads, max_registers)
        return function

    return register


def device(function: Function) -> Function:
    """Make a function callable from kernels."""
    overload(function, target="cuda", strict=False)(lambda *arguments: function)
    return function


def in_place_of(original: Callable[..., Any]) -> Callable[[Function], Function]:
    """Mark the function that kernels run where a formula calls `original`."""

    def register(function: Function) -> Function:
        overload(original, target="cuda", strict=False)(lambda *arguments: function)
        return function

    return register


def share_formulas() -> None:
    """Make the formulas callable from kernels. Call this once, after all kernels, and so all formulas, are imported."""
    bind_intrinsics("kernels")
    for function in FORMULAS:
        device(function)


def list_parameters(annotations: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield a kernel's parameters and types as the PTX has them. numba passes each field of a tuple on its own."""
    for name, annotation in annotations.items():
        if hasattr(annotation, "_fields"):
            yield from list_parameters(annotation.__annotations__, f"{prefix}{name}.")
        elif isinstance(numba_type := type_of(annotation), types.CPointer):
            element = numba_type.dtype
            yield (
                prefix + name,
                pointer_type_name(element.dtype) if isinstance(element, types.Record) else f"{element}*",
            )
        else:
            yield prefix + name, str(numba_type)


def compile_kernel(entry: Kernel) -> str:
    compile_ir = nvvm.compile_ir

    def compile_exactly(modules: list[str], **options: Any) -> bytes:
        # After inlining, a pointer is known to be global or shared. Behind a call it is generic, with slow atomics.
        inlined = [re.sub(r"^(define linkonce_odr .*\))", r"\1 alwaysinline", str(ir), flags=re.M) for ir in modules]
        return compile_ir(inlined, **options | {"fma": 0})  # numba has no switch for this option of NVVM

    # Compiling a device function would ask the driver which GPU there is.
    no_driver = mock.patch.object(
        dispatcher, "get_current_device", lambda: SimpleNamespace(compute_capability=OLDEST_GPU)
    )
    with no_driver, mock.patch.object(nvvm, "compile_ir", compile_exactly):
        signature = tuple(map(type_of, entry.annotations.values()))
        # Without a number of blocks to aim for, ptxas spills registers to fit as many as it can.
        bounds = (entry.max_threads, 1)
        ptx, _ = cuda.compile_ptx(entry.function, signature, cc=OLDEST_GPU, launch_bounds=bounds)

    name = entry.function.__name__
    if inexact := _INEXACT.search(ptx):
        raise ValueError(f"{name} uses {inexact[0].strip()}, which would break the equality of CPU and GPU.")
    if entry.max_registers:
        ptx = ptx.replace(".minnctapersm 1", f".maxnreg {entry.max_registers}")
    # numba's symbols hold counters that depend on the order of compiling, and its environments are unused.
    ptx = ptx.replace(re.findall(r"\.entry (\w+)", ptx)[0], name)
    return re.sub(r"^\.common \.global .*NumbaEnv.*\n", "", ptx, flags=re.M)
