"""The public functions, classes, methods and their parameters, as plain data."""

import inspect

import gpuboost
import gpuboost.dask
import gpuboost.xgboost


def _list_parameters(function):
    """scikit-learn's own parameters follow its version, and so have no fixed default."""
    return [
        [name, parameter.kind.name, None if parameter.default is parameter.empty else repr(parameter.default)]
        for name, parameter in inspect.signature(function).parameters.items()
        if (name, function) != ("max_samples", gpuboost.BaggingClassifier)
    ]


def list_signatures():
    """A property has no parameters."""
    signatures = {}
    for module in (gpuboost, gpuboost.dask, gpuboost.xgboost):
        for name in (name for name in module.__all__ if name != "callback"):
            public, path = getattr(module, name), f"{module.__name__}.{name}"
            is_inherited = inspect.isclass(public) and not public.__init__.__module__.startswith("gpuboost")
            signatures[path] = [] if is_inherited else _list_parameters(public)
            for owner in reversed(getattr(public, "__mro__", ())):
                for attribute in vars(owner) if owner.__module__.startswith("gpuboost") else ():
                    if not attribute.startswith(("_", "set_")):
                        member = getattr(public, attribute)
                        signatures[f"{path}.{attribute}"] = _list_parameters(member) if callable(member) else []
    return signatures
